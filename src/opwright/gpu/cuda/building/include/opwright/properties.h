// The properties of the device, from its attributes. Only C++ knows how this release lays them out.
#include <cuda_runtime_api.h>

#include <cstring>

static int attribute(cudaDeviceAttr which) {
  int value;
  cudaDeviceGetAttribute(&value, which, 0);
  return value;
}

extern "C" __attribute__((visibility("hidden"))) cudaError_t cudaGetDeviceProperties(cudaDeviceProp* all, int) {
  *all = {};
  std::strcpy(all->name, "simulated GPU");
  all->major = attribute(cudaDevAttrComputeCapabilityMajor);
  all->minor = attribute(cudaDevAttrComputeCapabilityMinor);
  all->multiProcessorCount = attribute(cudaDevAttrMultiProcessorCount);
  all->warpSize = attribute(cudaDevAttrWarpSize);
  all->maxThreadsPerBlock = attribute(cudaDevAttrMaxThreadsPerBlock);
  all->maxThreadsPerMultiProcessor = attribute(cudaDevAttrMaxThreadsPerMultiProcessor);
  all->maxBlocksPerMultiProcessor = attribute(cudaDevAttrMaxBlocksPerMultiprocessor);
  all->regsPerBlock = attribute(cudaDevAttrMaxRegistersPerBlock);
  all->regsPerMultiprocessor = attribute(cudaDevAttrMaxRegistersPerMultiprocessor);
  all->sharedMemPerBlock = attribute(cudaDevAttrMaxSharedMemoryPerBlock);
  all->sharedMemPerBlockOptin = attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin);
  all->sharedMemPerMultiprocessor = attribute(cudaDevAttrMaxSharedMemoryPerMultiprocessor);
  all->totalConstMem = attribute(cudaDevAttrTotalConstantMemory);
  all->l2CacheSize = attribute(cudaDevAttrL2CacheSize);
  all->cooperativeLaunch = attribute(cudaDevAttrCooperativeLaunch);
  for (int axis = 0; axis < 3; axis++) {
    all->maxThreadsDim[axis] = attribute(cudaDeviceAttr(cudaDevAttrMaxBlockDimX + axis));
    all->maxGridSize[axis] = attribute(cudaDeviceAttr(cudaDevAttrMaxGridDimX + axis));
  }
  return cudaSuccess;
}
