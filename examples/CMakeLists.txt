shardcheck_torch_test(decoder_test decoder/decoder.cc decoder/subjects.cc decoder/decoder_test.cc)
target_link_libraries(decoder_test PRIVATE shardcheck::subject shardcheck_test_goldens)
shardcheck_add_suite(decoder_test SIM_ONLY "Simulated*")

# linear/ is a project of its own. This builds its subject for benchmarks/cpp_cases.py.
add_executable(linear_subject EXCLUDE_FROM_ALL linear/linear.cc)
target_link_libraries(linear_subject PRIVATE shardcheck::subject_main)

add_test(NAME package
         COMMAND "${CMAKE_COMMAND}" "-DBUILD=${PROJECT_BINARY_DIR}" "-DGENERATOR=${CMAKE_GENERATOR}"
                 "-DCOMPILER=${CMAKE_CXX_COMPILER}" "-DFLAGS=${CMAKE_CXX_FLAGS}"
                 -P "${CMAKE_CURRENT_SOURCE_DIR}/package_test.cmake")
set_tests_properties(package PROPERTIES LABELS package TIMEOUT 900)
