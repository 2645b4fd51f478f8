include("${CMAKE_CURRENT_LIST_DIR}/FastBuild.cmake")

# Requires the packages that every library uses.
function(shardcheck_driver_profiles)
  set(shared LINK fmt::fmt nlohmann_json::nlohmann_json Threads::Threads
      HEADERS algorithm charconv chrono cmath deque filesystem fstream functional map mutex optional
              random set span thread variant fmt/format.h nlohmann/json.hpp)
  shardcheck_build_profile(bytes ${shared})
  shardcheck_build_profile(logic ${shared} OPTIONS -O1)
endfunction()

# shardcheck_library(NAME FOLDER DEPENDENCY...) makes the library shardcheck_NAME from a folder's
# sources, and notes the folder's *_test.cc files for tests/CMakeLists.txt.
#
# A folder is compiled as one unit. Most of a file's cost is its headers, for the compiler and for
# clang-tidy alike, and this pays it once.
function(shardcheck_library name folder)
  file(GLOB sources CONFIGURE_DEPENDS "${folder}/*.cc")
  set(tests ${sources})
  list(FILTER tests INCLUDE REGEX "_test\\.cc$")
  list(FILTER sources EXCLUDE REGEX "(_test|/main)\\.cc$")
  set_property(GLOBAL APPEND PROPERTY shardcheck_unit_tests ${tests})
  add_library(shardcheck_${name} STATIC ${sources})
  set_target_properties(shardcheck_${name} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  if(folder MATCHES "^harness/(core/|trace|checkpoint/(formats|rearranged|tools))")
    shardcheck_use_profile(shardcheck_${name} bytes)
  else()
    shardcheck_use_profile(shardcheck_${name} logic)
  endif()
  set_property(GLOBAL APPEND PROPERTY shardcheck_libraries shardcheck_${name})
  target_include_directories(
    shardcheck_${name} PUBLIC "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>"
                              "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/harness/include>")
  target_compile_options(shardcheck_${name}
                         PUBLIC "$<BUILD_INTERFACE:-Wall;-Wextra;-Wno-missing-field-initializers>")
  target_link_libraries(shardcheck_${name} PUBLIC ${ARGN})
endfunction()

# shardcheck_embed(TARGET FILE...) defines what harness/core/base/embedded.h declares.
function(shardcheck_embed target)
  set(output "${PROJECT_BINARY_DIR}/embedded.cc")
  add_custom_command(
    OUTPUT "${output}"
    COMMAND "${CMAKE_COMMAND}" "-DOUTPUT=${output}" "-DFILES=${ARGN}" "-DVERSION=${PROJECT_VERSION}"
            -P cmake/Embed.cmake
    DEPENDS ${ARGN} cmake/Embed.cmake
    WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}"
    VERBATIM)
  target_sources(${target} PRIVATE "${output}")
  set_source_files_properties("${output}" PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON
                                                     SKIP_PRECOMPILE_HEADERS ON)
endfunction()
