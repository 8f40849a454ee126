# The first example uses the headers alone.
add_executable(five_experts five_experts.cpp)
target_link_libraries(five_experts PRIVATE gatefold::gatefold gatefold_warnings)

add_executable(demo demo.cpp)
target_link_libraries(demo PRIVATE gatefold_compiled gatefold_warnings)
target_compile_options(demo PRIVATE ${light_optimisation} ${quick})

set(small_examples llama_shapes own_parts own_state original_transformer layer_from_tensors layer_from_tensors_speed
  assistant)
add_joined_programs(joined_examples ${small_examples})
target_link_libraries(joined_examples PRIVATE gatefold_compiled gatefold_warnings)
target_compile_options(joined_examples PRIVATE ${light_optimisation} ${quick})
add_custom_target(examples)
add_dependencies(examples five_experts ${small_examples})

add_subdirectory(programs)

add_custom_target(run_demo
  COMMAND five_experts
  COMMAND "${CMAKE_COMMAND}" -DNAME=granite "-DRUN=$<TARGET_FILE:demo>" "-DGATEFOLD_MODEL=${GATEFOLD_MODEL}"
          -P "${PROJECT_SOURCE_DIR}/cmake/download-model.cmake"
  WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}"
  USES_TERMINAL VERBATIM)
add_dependencies(run_demo five_experts demo)
