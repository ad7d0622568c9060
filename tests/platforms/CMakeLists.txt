add_executable(print_isa EXCLUDE_FROM_ALL print_isa.cpp)
target_link_libraries(print_isa PRIVATE trainkern::trainkern)
