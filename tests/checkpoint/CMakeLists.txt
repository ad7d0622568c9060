if(NOT TARGET trainkern::checkpoint)
  return()
endif()

trainkern_add_test(checkpoint_test format_test.cpp load_test.cpp resume_test.cpp save_test.cpp)
target_link_libraries(checkpoint_test PRIVATE trainkern::checkpoint)
target_compile_definitions(checkpoint_test PRIVATE VERSION_1_FILE="${CMAKE_CURRENT_SOURCE_DIR}/version_1.safetensors")
