if(TRAINKERN_BENCH_ONEDNN)
  find_package(dnnl 3 REQUIRED CONFIG)
  trainkern_add_benchmark(onednn_bench onednn_bench.cpp)
  target_link_libraries(onednn_bench PRIVATE DNNL::dnnl trainkern::openmp)
  # conda's oneDNN needs the newer libstdc++ and libgomp that lie beside it.
  set(folder $<TARGET_FILE_DIR:DNNL::dnnl>)
  set_target_properties(onednn_bench PROPERTIES SKIP_BUILD_RPATH ON)
  target_link_options(onednn_bench PRIVATE -L${folder} LINKER:-rpath,${folder})
endif()
