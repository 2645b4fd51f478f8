shardcheck_sources(sources tests)
shardcheck_torch_library(reference ${sources})
target_link_libraries(shardcheck_reference PUBLIC shardcheck::libtorch
                      PRIVATE shardcheck_protocol shardcheck_formats)

if(BUILD_TESTING)
  # For test_goldens.h.
  add_library(shardcheck_test_goldens INTERFACE)
  target_compile_definitions(shardcheck_test_goldens
                             INTERFACE "SHARDCHECK_DEFAULT_GOLDEN_DIR=\"${PROJECT_SOURCE_DIR}/golden\"")
  target_link_libraries(shardcheck_test_goldens INTERFACE shardcheck_reference shardcheck_base
                                                          OpenSSL::Crypto)

  shardcheck_torch_test(reference_test ${tests})
  target_link_libraries(reference_test PRIVATE shardcheck_test_goldens rapidcheck)
  # These use no ranks, so once is enough.
  set(without_ranks
      Canonical* Convert.* CrossAttentionMasks.* DamagedGolden.* DescribeModule.* Distribute.*
      Meshes.* Nf4.* PadTiledBatch.* Placements.* ReadSafetensors.* Reassemble.* ResizePositions.*
      *Shapes.* State* Tensor*)
  shardcheck_add_suite(reference_test SIM_ONLY ${without_ranks})
  set_property(TEST reference_test.gloo APPEND PROPERTY ENVIRONMENT
                                                        SHARDCHECK_WORLD=1,2,3,4,5,6,7,8)
endif()
