# Never built: the report times their commands, which it reads from compile_commands.json.
add_library(compile_time OBJECT EXCLUDE_FROM_ALL eigen_product.cpp trainer.cpp)
target_link_libraries(compile_time PRIVATE trainkern::trainkern)
add_library(compile_time_precompiled OBJECT EXCLUDE_FROM_ALL trainer_precompiled.cpp)
target_link_libraries(compile_time_precompiled PRIVATE trainkern::precompiled)
set_target_properties(compile_time compile_time_precompiled PROPERTIES EXPORT_COMPILE_COMMANDS ON)
