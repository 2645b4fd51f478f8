# Defines shardcheck::libtorch from SHARDCHECK_TORCH_DIR, the folder of a torch wheel or of a
# LibTorch archive.
#
# LibTorch's own package configuration is not used: for a CUDA build it needs the CUDA toolkit,
# even in a program that stays on the CPU.
if(TARGET shardcheck::libtorch)
  return()
endif()

find_package(Threads REQUIRED)
add_library(shardcheck::libtorch INTERFACE IMPORTED GLOBAL)
target_include_directories(
  shardcheck::libtorch SYSTEM INTERFACE "${SHARDCHECK_TORCH_DIR}/include"
                                        "${SHARDCHECK_TORCH_DIR}/include/torch/csrc/api/include")
target_compile_definitions(shardcheck::libtorch INTERFACE USE_DISTRIBUTED)
target_link_libraries(
  shardcheck::libtorch INTERFACE "${SHARDCHECK_TORCH_DIR}/lib/libtorch_cpu.so"
                                 "${SHARDCHECK_TORCH_DIR}/lib/libc10.so" Threads::Threads)
# RUNPATH rather than RPATH, so that LD_LIBRARY_PATH can name another machine's torch.
target_link_options(shardcheck::libtorch INTERFACE LINKER:--enable-new-dtags)
