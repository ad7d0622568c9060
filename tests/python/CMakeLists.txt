# For check_interop.py, which needs PyTorch and so is run by hand.
add_executable(interop_export EXCLUDE_FROM_ALL export.cpp)
target_link_libraries(interop_export PRIVATE trainkern::checkpoint)
