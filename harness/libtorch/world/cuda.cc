#include <ATen/detail/CUDAHooksInterface.h>
#include <dlfcn.h>
#include <link.h>

#include <filesystem>

#include "harness/libtorch/world/groups.h"
#include "shardcheck/world.h"

namespace shardcheck {
namespace internal {
namespace {

// The folder of the LibTorch that this process runs on, which need not be the one it was built on.
std::filesystem::path TorchLibraryFolder() {
  void* library = dlopen("libtorch_cpu.so", RTLD_LAZY | RTLD_NOLOAD);
  const link_map* loaded = nullptr;
  if (library == nullptr || dlinfo(library, RTLD_DI_LINKMAP, static_cast<void*>(&loaded)) != 0)
    throw BackendUnavailable("cannot locate LibTorch");
  return std::filesystem::path(loaded->l_name).parent_path();
}

}  // namespace

void LoadCuda() {
  const std::filesystem::path path = TorchLibraryFolder() / "libtorch_cuda.so";
  if (!std::filesystem::exists(path)) {
    throw BackendUnavailable("this LibTorch is for CPUs only: there is no " + path.string());
  }
  if (dlopen(path.c_str(), RTLD_NOW | RTLD_GLOBAL) == nullptr) {
    throw BackendUnavailable(std::string("LibTorch's CUDA half does not load: ") + dlerror());
  }
  if (!at::detail::getCUDAHooks().isBuilt()) {
    throw BackendUnavailable("torch was used before its CUDA half was loaded, and now denies it");
  }
}

c10::Device RequireGpu(int index) {
  const int gpus = RequireGpus();
  if (index >= gpus) {
    throw BackendUnavailable(c10::str("there is no GPU ", index, ": this machine has ", gpus));
  }
  return {c10::kCUDA, static_cast<c10::DeviceIndex>(index)};
}

GroupMaker LoadNccl() {
  constexpr const char* kModule = "libshardcheck_nccl.so";
  LoadCuda();
  const std::filesystem::path beside =
      std::filesystem::read_symlink("/proc/self/exe").replace_filename(kModule);
  void* module = dlopen(std::filesystem::exists(beside) ? beside.c_str() : kModule, RTLD_NOW);
  void* maker = module == nullptr ? nullptr : dlsym(module, "ShardcheckMakeNcclGroup");
  if (maker == nullptr) {
    throw BackendUnavailable(
        c10::str("NCCL needs ", kModule, " beside the program or on LD_LIBRARY_PATH: ", dlerror()));
  }
  return reinterpret_cast<GroupMaker>(maker);
}

}  // namespace internal

int RequireGpus() {
  internal::LoadCuda();
  const c10::DeviceIndex gpus = at::detail::getCUDAHooks().deviceCount();
  if (gpus <= 0) throw BackendUnavailable("no GPU: CUDA finds no device or no driver");
  return static_cast<unsigned char>(gpus);
}

}  // namespace shardcheck
