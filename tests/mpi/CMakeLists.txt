if(NOT TARGET trainkern::mpi OR NOT MPIEXEC_EXECUTABLE)
  message(STATUS "trainkern: no MPI tests, since they need MPI and its mpirun")
  return()
endif()

trainkern_add_test_program(mpi_test
  checkpoint_chain_test.cpp checkpoint_faults_test.cpp checkpoint_test.cpp data_parallel_test.cpp
  disagreement_test.cpp main.cpp sharded_embedding_test.cpp)
target_link_libraries(mpi_test PRIVATE trainkern::mpi test_disk_faults)
target_compile_definitions(mpi_test PRIVATE KEPT_FILES="${PROJECT_SOURCE_DIR}/tests/checkpoint")

set(mpirun ${CMAKE_CURRENT_SOURCE_DIR}/launch ${MPIEXEC_EXECUTABLE} ${MPIEXEC_NUMPROC_FLAG})
foreach(ranks 1 2 4)
  add_test(NAME Mpi.On${ranks}Ranks COMMAND ${mpirun} ${ranks} $<TARGET_FILE:mpi_test>)
  set_tests_properties(Mpi.On${ranks}Ranks PROPERTIES PROCESSORS ${ranks} TIMEOUT 300)
endforeach()

find_package(CLI11 2 QUIET)
if(TRAINKERN_BUILD_EXAMPLES AND CLI11_FOUND)
  add_dependencies(tests sharded_recommender)
  add_test(NAME Mpi.TheShardedRecommenderAgreesAcrossRanks
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check-example $<TARGET_FILE:sharded_recommender> ${mpirun})
  set_tests_properties(Mpi.TheShardedRecommenderAgreesAcrossRanks PROPERTIES PROCESSORS 4 TIMEOUT 300)
endif()
