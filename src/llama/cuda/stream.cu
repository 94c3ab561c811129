// A queue of kernels on the first GPU, which is also ggml's first.
#include "instructions.cuh"

extern "C" {

// The most shared memory that a block may have, or none if the GPU is too old for the kernels.
int ltbd_shared_bytes() {
    int major = 0, bytes = 0;
    cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, 0);
    cudaDeviceGetAttribute(&bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, 0);
    return major >= 8 ? bytes : 0;
}

void ltbd_close(Stream *stream) {
    if (stream->products) cublasDestroy(stream->products);
    if (stream->queue) cudaStreamDestroy(stream->queue);
    delete stream;
}

Stream *ltbd_open() {
    Stream *stream = new Stream{};
    if (cudaStreamCreateWithFlags(&stream->queue, cudaStreamNonBlocking) || cublasCreate(&stream->products) ||
        cublasSetStream(stream->products, stream->queue)) {
        ltbd_close(stream);
        return nullptr;
    }
    return stream;
}

int ltbd_finish(Stream *stream) { return cudaStreamSynchronize(stream->queue); }
}
