add_library(fault-injector SHARED EXCLUDE_FROM_ALL inject.cpp)
set_target_properties(fault-injector PROPERTIES PREFIX "" UNITY_BUILD OFF
                                                LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}")
target_link_libraries(fault-injector PRIVATE ${CMAKE_DL_LIBS})
