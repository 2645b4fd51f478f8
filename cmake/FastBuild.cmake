# A checkout is built far more often than a release is, so its preset trades two things for time:
# the libraries' headers are precompiled, and code that no tensor's bytes pass through gets -O1.
option(SHARDCHECK_FAST_BUILD "Precompile headers, and optimise fully only where it matters" OFF)

# GCC collects its garbage from 128 MiB on, which takes a tenth of its time on units as large as ours.
if(SHARDCHECK_FAST_BUILD AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  add_compile_options(--param=ggc-min-heapsize=1048576)
endif()

# shardcheck_build_profile(NAME HEADERS HEADER... [LINK LIBRARY...] [OPTIONS OPTION...])
#
# A profile is a set of options, and the headers that were precompiled with them and with the
# definitions of LINK. The two go together: GCC 12 can crash on a header that was precompiled at
# another level of optimisation.
function(shardcheck_build_profile name)
  if(NOT SHARDCHECK_FAST_BUILD)
    return()
  endif()
  cmake_parse_arguments(PARSE_ARGV 1 profile "" "" "HEADERS;LINK;OPTIONS")
  set(source "${PROJECT_BINARY_DIR}/empty.cc")
  file(CONFIGURE OUTPUT "${source}" CONTENT "")
  add_library(profile_${name} OBJECT EXCLUDE_FROM_ALL "${source}")
  list(TRANSFORM profile_HEADERS REPLACE "(.+)" "<\\1>")
  target_precompile_headers(profile_${name} PRIVATE ${profile_HEADERS})
  target_link_libraries(profile_${name} PRIVATE ${profile_LINK})
  target_compile_options(profile_${name} PRIVATE ${profile_OPTIONS})
endfunction()

function(shardcheck_use_profile target name)
  if(SHARDCHECK_FAST_BUILD)
    target_precompile_headers(${target} REUSE_FROM profile_${name})
    target_compile_options(${target} PRIVATE "$<TARGET_PROPERTY:profile_${name},COMPILE_OPTIONS>")
  endif()
endfunction()
