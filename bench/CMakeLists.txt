file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(paddock-bench EXCLUDE_FROM_ALL ${sources})
target_link_libraries(paddock-bench PRIVATE paddock_cli)
add_dependencies(paddock-bench paddock)
