shardcheck_sources(sources tests EXCEPT main.cc)
shardcheck_torch_library(subject ${sources})
target_link_libraries(shardcheck_subject PUBLIC shardcheck_world shardcheck_reference
                      PRIVATE shardcheck_run)

shardcheck_torch_library(subject_main main.cc)
target_link_libraries(shardcheck_subject_main PUBLIC shardcheck_subject)

if(BUILD_TESTING)
  shardcheck_torch_test(subject_test ${tests})
  target_link_libraries(subject_test PRIVATE shardcheck_subject)
  target_compile_definitions(subject_test PRIVATE "SHARDCHECK_COMMAND=\"$<TARGET_FILE:shardcheck>\"")
  add_dependencies(subject_test shardcheck)
  # A finding takes dozens of new processes, and each would have to start CUDA.
  shardcheck_add_suite(subject_test SIM_ONLY "Simulated*" "Command*" "Params*"
                       CPU_ONLY "OnTwoRanks*")
endif()
