if(TRAINKERN_BENCH_ONEDNN)
  find_package(dnnl 3 REQUIRED CONFIG)
  trainkern_add_benchmark(onednn_bench onednn_bench.cpp)
  target_link_libraries(onednn_bench PRIVATE DNNL::dnnl)
  # conda's oneDNN has a libgomp of its own beside it, which CMake would warn of if it ordered the search path.
  set_target_properties(onednn_bench PROPERTIES SKIP_BUILD_RPATH ON)
  target_link_options(onednn_bench PRIVATE "LINKER:-rpath,$<TARGET_FILE_DIR:DNNL::dnnl>")
endif()
