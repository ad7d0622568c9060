trainkern_add_test(optim_test adam_test.cpp clipping_test.cpp context_test.cpp finite_test.cpp gradients_test.cpp
  groups_test.cpp one_owner_test.cpp own_optimizer_test.cpp resume_test.cpp schedules_test.cpp sgd_test.cpp
  torch_test.cpp)
target_compile_definitions(optim_test PRIVATE OPTIM_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}")
