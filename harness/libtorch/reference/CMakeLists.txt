file(GLOB sources CONFIGURE_DEPENDS *.cc)
list(FILTER sources EXCLUDE REGEX "_test\\.cc$")

# One unit, since each unit that includes torch costs many seconds.
add_library(shardcheck_reference STATIC ${sources})
set_target_properties(shardcheck_reference PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_link_libraries(shardcheck_reference PUBLIC shardcheck::libtorch shardcheck_compare
                                                  shardcheck_formats)
