# Never built: the report times their commands, which it reads from compile_commands.json.
add_library(compile_time OBJECT EXCLUDE_FROM_ALL eigen_product.cpp kernels.cpp)
target_link_libraries(compile_time PRIVATE trainkern::trainkern)
set_target_properties(compile_time PROPERTIES EXPORT_COMPILE_COMMANDS ON)
