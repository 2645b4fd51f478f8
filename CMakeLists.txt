cmake_minimum_required(VERSION 3.22)
project(shardcheck VERSION 0.1.0 LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
include(CTest)
include(cmake/Libraries.cmake)

find_package(CLI11 REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
find_package(PkgConfig REQUIRED)
find_package(rapidcheck REQUIRED)
find_package(Threads REQUIRED)
find_package(tomlplusplus REQUIRED)
find_package(ZLIB REQUIRED)
pkg_check_modules(hwy REQUIRED IMPORTED_TARGET libhwy)
pkg_check_modules(zstd REQUIRED IMPORTED_TARGET libzstd)
shardcheck_driver_profiles()

# Each folder is a library, and may use only those that it names here.
shardcheck_library(base harness/core/base fmt::fmt nlohmann_json::nlohmann_json Threads::Threads)
shardcheck_library(tensor harness/core/tensor shardcheck_base)
shardcheck_library(layout harness/core/layout shardcheck_tensor)
shardcheck_library(compare harness/core/compare shardcheck_layout PkgConfig::hwy)
shardcheck_library(formats harness/checkpoint/formats shardcheck_layout PkgConfig::zstd ZLIB::ZLIB)
shardcheck_library(protocol harness/protocol shardcheck_compare)
shardcheck_library(ranks harness/ranks/local shardcheck_protocol)
shardcheck_library(trace harness/trace shardcheck_protocol)
shardcheck_library(judge harness/judge shardcheck_protocol)
shardcheck_library(map_judge harness/judge/maps shardcheck_judge shardcheck_trace)
shardcheck_library(checkpoints harness/checkpoint/tools shardcheck_formats shardcheck_judge ZLIB::ZLIB)
shardcheck_library(rearranged harness/checkpoint/rearranged shardcheck_checkpoints shardcheck_trace)
shardcheck_library(goldens harness/checkpoint/goldens shardcheck_trace shardcheck_formats OpenSSL::Crypto)
shardcheck_library(plan properties/plan shardcheck_judge shardcheck_trace shardcheck_formats)
shardcheck_library(traced properties/traced shardcheck_plan shardcheck_map_judge)
shardcheck_library(watch harness/watch shardcheck_ranks)
shardcheck_library(trainers properties/trainers shardcheck_plan shardcheck_watch)
shardcheck_library(properties properties shardcheck_traced shardcheck_trainers)
shardcheck_library(search harness/search shardcheck_properties shardcheck_goldens
                   shardcheck_checkpoints rapidcheck tomlplusplus::tomlplusplus)
shardcheck_library(hunt harness/search/hunt shardcheck_search)
shardcheck_library(repro harness/report/repro shardcheck_search)
shardcheck_library(report harness/report shardcheck_repro shardcheck_checkpoints)
shardcheck_library(render harness/report/render shardcheck_report)
shardcheck_library(cluster harness/ranks/cluster shardcheck_ranks)
shardcheck_library(bisect harness/run/bisect shardcheck_ranks)
shardcheck_library(script harness/run/script shardcheck_watch)
shardcheck_library(run harness/run shardcheck_render shardcheck_cluster shardcheck_bisect shardcheck_script
                   shardcheck_hunt shardcheck_rearranged)
shardcheck_library(cli harness/cli shardcheck_run CLI11::CLI11)

# Highway includes this file again for each instruction set. Its kernels must round as the scalar
# code does, so the compiler may fuse no arithmetic.
set_source_files_properties(harness/core/compare/kernels.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_compile_options(shardcheck_compare PRIVATE -ffp-contract=off)
set_target_properties(shardcheck_compare PROPERTIES DISABLE_PRECOMPILE_HEADERS ON)
# These kernels rely on the vectoriser, which -O2 hardly uses.
set_source_files_properties(harness/checkpoint/rearranged/kernels.cc PROPERTIES
                            SKIP_UNITY_BUILD_INCLUSION ON SKIP_PRECOMPILE_HEADERS ON COMPILE_OPTIONS -O3)

file(GLOB_RECURSE python_sources CONFIGURE_DEPENDS RELATIVE "${PROJECT_SOURCE_DIR}"
     harness/python/shardcheck/*.py harness/report/repro/*.py.in harness/run/starter/*.py
     harness/run/starter/*.toml)
shardcheck_embed(shardcheck_base ${python_sources} suites/known.toml suites/generated_models.py)

add_executable(shardcheck harness/cli/main.cc)
target_link_libraries(shardcheck PRIVATE shardcheck_cli)
shardcheck_use_profile(shardcheck logic)
if(SKBUILD)
  include(cmake/Wheel.cmake)
else()
  install(TARGETS shardcheck)
endif()

option(SHARDCHECK_LIBTORCH "Build the library for C++ subjects, which needs LibTorch" ON)
if(SHARDCHECK_LIBTORCH)
  add_subdirectory(harness/libtorch)
endif()

if(BUILD_TESTING)
  add_subdirectory(tests)
endif()

foreach(floor read_and_memcmp copy_and_read_back)
  add_executable(${floor} benchmarks/${floor}.cc)
  target_link_libraries(${floor} PRIVATE Threads::Threads)
endforeach()
