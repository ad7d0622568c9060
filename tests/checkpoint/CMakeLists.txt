if(NOT TARGET trainkern::checkpoint)
  return()
endif()

trainkern_add_test(checkpoint_test chain_faults_test.cpp chain_test.cpp
  crc_test.cpp failure_test.cpp foreign_test.cpp format_test.cpp load_test.cpp
  migration_test.cpp resume_test.cpp save_test.cpp shards_test.cpp strays_test.cpp tables_test.cpp torch_model_test.cpp warm_start_test.cpp)
if(UNIX)
  target_sources(checkpoint_test PRIVATE leftovers_test.cpp paths_test.cpp)
endif()
target_link_libraries(checkpoint_test PRIVATE trainkern::checkpoint test_disk_faults)
target_compile_definitions(checkpoint_test PRIVATE KEPT_FILES="${CMAKE_CURRENT_SOURCE_DIR}")
