# A project of its own, built against an installed shardcheck:
#
#   cmake -S . -B build -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build
cmake_minimum_required(VERSION 3.22)
project(linear LANGUAGES CXX)
enable_testing()
find_package(shardcheck 0.1 REQUIRED)

add_library(linear OBJECT linear.cc)
target_link_libraries(linear PUBLIC shardcheck::subject)

# For `shardcheck run build/linear_subject`.
add_executable(linear_subject)
target_link_libraries(linear_subject PRIVATE linear shardcheck::subject_main)

# For `ctest -L sim`, `-L gloo` and `-L gpu`.
add_executable(linear_test linear_test.cc)
target_link_libraries(linear_test PRIVATE linear)
shardcheck_add_suite(linear_test)
