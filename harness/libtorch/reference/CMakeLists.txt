file(GLOB sources CONFIGURE_DEPENDS *.cc)
set(tests ${sources})
list(FILTER tests INCLUDE REGEX "_test\\.cc$")
list(FILTER sources EXCLUDE REGEX "_test\\.cc$")

# Each target is compiled as one unit: LibTorch's headers cost far more than the code does.
add_library(shardcheck_reference STATIC ${sources})
add_library(shardcheck::reference ALIAS shardcheck_reference)
set_target_properties(shardcheck_reference PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0
                                                      EXPORT_NAME reference)
target_link_libraries(shardcheck_reference PUBLIC shardcheck::libtorch shardcheck_compare
                                                  shardcheck_formats)

if(BUILD_TESTING)
  add_executable(reference_test ${tests})
  set_target_properties(reference_test PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  # Optimising a test doubles the time to compile it.
  target_compile_options(reference_test PRIVATE -O0)
  target_compile_definitions(reference_test
                             PRIVATE "SHARDCHECK_DEFAULT_GOLDEN_DIR=\"${PROJECT_SOURCE_DIR}/golden\"")
  target_link_libraries(reference_test PRIVATE shardcheck_reference rapidcheck OpenSSL::Crypto)
  # These use no ranks, so once is enough.
  set(without_ranks
      Canonical* Convert.* CrossAttentionMasks.* DamagedGolden.* DescribeModule.* Distribute.*
      Meshes.* Nf4.* PadTiledBatch.* Placements.* ReadSafetensors.* Reassemble.* ResizePositions.*
      *Shapes.* State* Tensor*)
  shardcheck_add_suite(reference_test SIM_ONLY ${without_ranks})
  set_property(TEST reference_test.gloo APPEND PROPERTY ENVIRONMENT
                                                        SHARDCHECK_WORLD=1,2,3,4,5,6,7,8)
endif()
