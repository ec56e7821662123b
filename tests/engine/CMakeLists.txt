add_executable(capture-test EXCLUDE_FROM_ALL capture_test.cpp)
target_link_libraries(capture-test PRIVATE paddock_cli GTest::gtest)
target_compile_options(capture-test PRIVATE -O1)
paddock_sanitize(capture-test)
