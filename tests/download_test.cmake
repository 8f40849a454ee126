# Tests cmake/download-model.cmake against a folder that stands in for the hub. It works in the current folder:
#
#   cmake -P download_test.cmake
cmake_minimum_required(VERSION 3.25)

set(scratch "${CMAKE_CURRENT_BINARY_DIR}/download-test")
set(served "${scratch}/hub/maker/tiny/resolve/abc")
set(folder "${scratch}/my cache/tiny-abc")
set(weights "the weights")
file(REMOVE_RECURSE "${scratch}")
file(WRITE "${served}/config.json" "{}")

string(SHA256 config_sum "{}")
string(SHA256 weights_sum "${weights}")
file(WRITE "${scratch}/tiny.cmake" "
  set(NAME tiny)
  set(REPOSITORY maker/tiny)
  set(REVISION abc)
  set(FILES config.json 2 ${config_sum} model.safetensors 11 ${weights_sum})
  set(RUN [[${CMAKE_COMMAND}]] -E \${ACTION})
  include([[${CMAKE_CURRENT_LIST_DIR}/../cmake/download-model.cmake]])")

string(REPLACE " " "%20" hub "file://${scratch}/hub")
set(ENV{HF_ENDPOINT} "${hub}/")
set(ENV{GATEFOLD_CACHE} "${scratch}/my cache")
unset(ENV{GATEFOLD_MODEL})
unset(ENV{HF_TOKEN})

# Runs the script with ACTION as its program, and checks that it passes or fails, and says each further argument.
function(expect case outcome action)
  execute_process(COMMAND "${CMAKE_COMMAND}" -DACTION=${action} -P "${scratch}/tiny.cmake"
    RESULT_VARIABLE result OUTPUT_VARIABLE output ERROR_VARIABLE output)
  if((outcome STREQUAL "passes" AND NOT result EQUAL 0) OR (outcome STREQUAL "fails" AND result EQUAL 0))
    message(FATAL_ERROR "${case}: exit code ${result}, but expected that it ${outcome}:\n${output}")
  endif()
  foreach(words IN LISTS ARGN)
    string(FIND "${output}" "${words}" position)
    if(position EQUAL -1)
      message(FATAL_ERROR "${case}: expected '${words}' in:\n${output}")
    endif()
  endforeach()
endfunction()

function(expect_no_weights case)
  file(GLOB left "${folder}/model.*")
  if(left)
    message(FATAL_ERROR "${case}: left ${left}")
  endif()
endfunction()

function(expect_weights case)
  file(READ "${folder}/model.safetensors" found)
  file(GLOB left "${folder}/model.safetensors.*")
  if(NOT found STREQUAL weights OR left)
    message(FATAL_ERROR "${case}: the cache holds '${found}', or a partial file")
  endif()
endfunction()

expect("a file that the hub lacks" fails echo "did not serve" "model.safetensors" "GATEFOLD_MODEL=")
expect_no_weights("a file that the hub lacks")

file(WRITE "${served}/model.safetensors" "the wei")
expect("a cut file" fails echo "7 bytes" "expected 11")
expect_no_weights("a cut file")

file(WRITE "${served}/model.safetensors" "the WEIGHTS")
expect("a wrong checksum" fails echo "SHA-256" "expected ${weights_sum}")
expect_no_weights("a wrong checksum")

file(WRITE "${served}/model.safetensors" "${weights}")
file(WRITE "${folder}/model.safetensors.part" "what a killed run left")
expect("after a killed run" passes echo "Model: ${folder}\n${folder}\n")
expect_weights("after a killed run")

# Only what is missing is fetched: the hub's own copy of the rest is spoilt here.
file(REMOVE "${folder}/model.safetensors")
file(WRITE "${served}/model.safetensors" "#######ghts")
file(WRITE "${folder}/model.safetensors.part" "the ")
file(WRITE "${folder}/model.safetensors.part-4" "wei")
expect("after two runs that broke off" passes echo "Resuming at byte 7")
expect_weights("after two runs that broke off")

file(REMOVE "${folder}/model.safetensors")
file(WRITE "${served}/model.safetensors" "${weights}")
file(WRITE "${folder}/model.safetensors.part" "THE ")
expect("a damaged beginning" passes echo "Starting again")
expect_weights("a damaged beginning")

file(WRITE "${folder}/model.safetensors" "the")
expect("a cached file that was cut" passes echo "Downloading model.safetensors")
expect_weights("a cached file that was cut")

# The commands of a pipeline run at the same time. They must not write to it: their reader may be gone.
file(REMOVE_RECURSE "${folder}")
file(WRITE "${scratch}/silent.cmake" "
  execute_process(COMMAND [[${CMAKE_COMMAND}]] -DACTION=echo -P [[${scratch}/tiny.cmake]]
    OUTPUT_QUIET COMMAND_ERROR_IS_FATAL ANY)")
set(run COMMAND "${CMAKE_COMMAND}" -P "${scratch}/silent.cmake")
execute_process(${run} ${run} ${run} RESULTS_VARIABLE results ERROR_VARIABLE output)
string(REGEX MATCHALL "Downloading" downloads "${output}")
if(NOT results STREQUAL "0;0;0" OR NOT downloads STREQUAL "Downloading;Downloading")
  message(FATAL_ERROR "three runs at once: expected one download of each file; exit codes ${results}:\n${output}")
endif()
expect_weights("three runs at once")

set(ENV{HF_ENDPOINT} "${hub}-absent")
expect("cached, with no hub" passes echo "Model: ${folder}")
expect("a program that fails" fails false "failed: 1")

file(REMOVE_RECURSE "${folder}")
expect("no hub" fails echo "did not serve" "maker/tiny" "GATEFOLD_MODEL=")

set(ENV{GATEFOLD_MODEL} "${served}")
expect("a named folder" passes echo "Model: ${served}\n${served}\n")
expect_no_weights("a named folder")

set(ENV{GATEFOLD_MODEL} "${scratch}/absent")
expect("a named folder that is missing" fails echo "${scratch}/absent" "does not exist")

file(REMOVE_RECURSE "${scratch}")
