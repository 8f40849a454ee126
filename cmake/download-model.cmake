# Downloads a model into the user's cache, unless it is there, and runs a program on its folder:
#
#   cmake -DNAME=granite|smollm2|t5|flan-t5|minilm|ms-marco|gpt2|roberta|xlm-roberta|modernbert [-DRUN=program] -P download-model.cmake
#
# GATEFOLD_MODEL     a folder to use instead; nothing is downloaded
# GATEFOLD_CACHE     the cache, in place of the platform's
# HF_ENDPOINT        a mirror of https://huggingface.co
# HF_TOKEN_ENDPOINT  the same address, if that mirror may have your token
#
# Each is a variable or comes from the environment. HF_TOKEN, an access token, comes from the environment alone.
# For a model of another NAME, give REPOSITORY, REVISION and FILES.
cmake_minimum_required(VERSION 3.25)

# FILES has the name, the size in bytes and the SHA-256 of each file.
if(NAME STREQUAL "granite")
  set(REPOSITORY ibm-granite/granite-3.1-1b-a400m-instruct)
  set(REVISION 0da7a48b0276d500ce5922fd2b33944091fc6c09)
  set(FILES
    config.json 889 f1b64813debfabeb9cc20f1a13ed8248da6774fe54e532d19912d4b3f2ab335d
    generation_config.json 132 df006c64ad35b18712527cb5130a7a13a4d8a7c5c23653feea59be88e2e2a4ca
    tokenizer.json 3475806 ed944c0b3d71e2d651a5ba0f8e7b350faff30031c8e3353de70b12b9c1bf5654
    tokenizer_config.json 8072 ab17e0d532ecf47e9d8451939dd81f25dd98c5fba4b6742584549bbf9c1f06b9
    model.safetensors 2669283096 ac02591061f1344027a7e7b11dbb4143f75f166c47dc09b742f5de3ab1dde1d1)
elseif(NAME STREQUAL "smollm2")
  set(REPOSITORY HuggingFaceTB/SmolLM2-135M-Instruct)
  set(REVISION 12fd25f77366fa6b3b4b768ec3050bf629380bac)
  set(FILES
    config.json 861 8eb740e8bbe4cff95ea7b4588d17a2432deb16e8075bc5828ff7ba9be94d982a
    generation_config.json 132 87b916edaaab66b3899b9d0dd0752727dff6666686da0504d89ae0a6e055a013
    tokenizer.json 2104556 9ca9acddb6525a194ec8ac7a87f24fbba7232a9a15ffa1af0c1224fcd888e47c
    tokenizer_config.json 3764 4ec77d44f62efeb38d7e044a1db318f6a939438425312dfa333b8382dbad98df
    model.safetensors 269060552 5af571cbf074e6d21a03528d2330792e532ca608f24ac70a143f6b369968ab8c)
elseif(NAME STREQUAL "t5")
  set(REPOSITORY google-t5/t5-small)
  set(REVISION df1b051c49625cf57a3d0d8d3863ed4d13564fe4)
  set(FILES
    config.json 1206 530e25060e3a8d5f7b0fcf53bfea9f3601165161f3b1914676e98d97cf07bcf1
    generation_config.json 147 f5a1c7e2be8092018d8835128987edf0111637dd98e90599cc80310fef75d95a
    tokenizer.json 1389353 d2acde0d8d71dd30a711834b07781b9c89feaac33fd332f60507699282740066
    model.safetensors 242043056 bd944e5f1b3ad9b70dd9d00010a517059e19265671076b8b0a4a58d9491842bc)
elseif(NAME STREQUAL "flan-t5")
  set(REPOSITORY google/flan-t5-small)
  set(REVISION 0fc9ddf78a1e988dac52e2dac162b0ede4fd74ab)
  set(FILES
    config.json 1401 439aa0fecf5a5546a1def68b1fc45e538e2c94528ce805378daf091e2bf6e4de
    generation_config.json 147 f5a1c7e2be8092018d8835128987edf0111637dd98e90599cc80310fef75d95a
    tokenizer.json 2424064 fe2ebbbbde2985be723e0ce18217853e4020c5e9d35bd07be2c27ab9d3ead57a
    model.safetensors 307867048 495fa51e204676f1a857a9fc13c4c89f3f5ba9f480b898cebca02add25e6d749)
elseif(NAME STREQUAL "minilm")
  set(REPOSITORY sentence-transformers/all-MiniLM-L6-v2)
  set(REVISION 1110a243fdf4706b3f48f1d95db1a4f5529b4d41)
  set(FILES
    config.json 612 953f9c0d463486b10a6871cc2fd59f223b2c70184f49815e7efbcab5d8908b41
    tokenizer.json 466247 be50c3628f2bf5bb5e3a7f17b1f74611b2561a3a27eeab05e5aa30f411572037
    sentence_bert_config.json 53 fc1993fde0a95c24ec6c022539d41cf6e2f7c9721e5415d6fb6897472a9cd4b7
    modules.json 349 84e40c8e006c9b1d6c122e02cba9b02458120b5fb0c87b746c41e0207cf642cf
    1_Pooling/config.json 190 4be450dde3b0273bb9787637cfbd28fe04a7ba6ab9d36ac48e92b11e350ffc23
    model.safetensors 90868376 53aa51172d142c89d9012cce15ae4d6cc0ca6895895114379cacb4fab128d9db)
elseif(NAME STREQUAL "ms-marco")
  set(REPOSITORY cross-encoder/ms-marco-MiniLM-L6-v2)
  set(REVISION 233902d25c440f23af6f7d6e94d2946bac0bee0a)
  set(FILES
    config.json 794 380e02c93f431831be65d99a4e7e5f67c133985bf2e77d9d4eba46847190bacc
    tokenizer.json 711396 d241a60d5e8f04cc1b2b3e9ef7a4921b27bf526d9f6050ab90f9267a1f9e5c66
    tokenizer_config.json 1330 a5c2e5a7b1a29a0702cd28c08a399b5ecc110c263009d17f7e3b415f25905fd8
    model.safetensors 90870598 821d1aa69520101d6e0737f78a042ae25b19e5cb9160701909d10434f4aeb0ae)
elseif(NAME STREQUAL "gpt2")
  set(REPOSITORY openai-community/gpt2)
  set(REVISION 607a30d783dfa663caf39e06633721c8d4cfcd7e)
  set(FILES
    config.json 665 0daed7749b4f02b8f76240d5444551d7b08712dab4d0adb8239c56ba823bb7b4
    tokenizer.json 1355256 8414cab924d8b9b33013f0d221c5862f365ee9be39c5c2bfae8a5a9e970478a6
    tokenizer_config.json 26 5e04eb606e3a1583530a42e36c2a6b6615c86f34fe77e44d9ddeb43ff940931f
    model.safetensors 548105171 248dfc3911869ec493c76e65bf2fcf7f615828b0254c12b473182f0f81d3a707)
elseif(NAME STREQUAL "roberta")
  set(REPOSITORY FacebookAI/roberta-base)
  set(REVISION e2da8e2f811d1448a5b465c236feacd80ffbac7b)
  set(FILES
    config.json 481 ef0185e2aae6e06c5f105a285006952c340e20c7dbf43c86ec82601b13fc45e9
    tokenizer.json 1355863 847bbeab6174d66a88898f729d52fa8d355fafe1bea101cf960dd404581df70e
    tokenizer_config.json 25 994f46754c5bf4014f1aa92d34b1374319c3a6b3f702105cd5b742beaecd18ce
    model.safetensors 498818054 5bde1d28afb363d0103324efeb5afc8b2b397fe5e04beabb9b1ef355255ade81)
elseif(NAME STREQUAL "xlm-roberta")
  set(REPOSITORY FacebookAI/xlm-roberta-base)
  set(REVISION e73636d4f797dec63c3081bb6ed5c7b0bb3f2089)
  set(FILES
    config.json 615 d66ed8cd4f2a93b358c245e50736fa389ed4f35c0bae7aad0b32abb20c62b579
    tokenizer.json 9096718 a898ea75433890f6610f4e470b8ebeb0c21dce5c8dd61f892eb09eb5919d2e2c
    tokenizer_config.json 25 994f46754c5bf4014f1aa92d34b1374319c3a6b3f702105cd5b742beaecd18ce
    model.safetensors 1115567652 6fd4797bc397c3b8b55d6bb5740366b57e6a3ce91c04c77f22aafc0c128e6feb)
elseif(NAME STREQUAL "modernbert")
  set(REPOSITORY answerdotai/ModernBERT-base)
  set(REVISION 8949b909ec900327062f0ebf497f51aef5e6f0c8)
  set(FILES
    config.json 1193 1609d59e627c33eaed524b4f01e546d42e84190a079a5a5ded84b212c41c324f
    tokenizer.json 2132967 9fd55248d51d33976b324fc11592e28071da7d41e0e9401dfb7082e30574b7b1
    tokenizer_config.json 20810 3cd2017ff46d0a527e5d39cae39272eccfa1f19bb9f89b05d166aab2e38354e2
    model.safetensors 598635032 340ac08b74eef0d7bdec2d7981a6a3d4249bf0e6aab60634b72ad02c2b8023a9)
elseif(NOT NAME OR NOT REPOSITORY OR NOT REVISION OR NOT FILES)
  message(FATAL_ERROR "NAME is '${NAME}'; expected -DNAME=granite, smollm2, t5, flan-t5, minilm, gpt2, roberta, xlm-roberta, "
                      "ms-marco or modernbert, before -P")
endif()

foreach(setting IN ITEMS GATEFOLD_MODEL GATEFOLD_CACHE HF_ENDPOINT HF_TOKEN_ENDPOINT)
  if("${${setting}}" STREQUAL "")
    set(${setting} "$ENV{${setting}}")
  endif()
endforeach()
if(HF_ENDPOINT STREQUAL "")
  set(HF_ENDPOINT https://huggingface.co)
endif()
string(REGEX REPLACE "/+$" "" HF_ENDPOINT "${HF_ENDPOINT}")
string(REGEX REPLACE "/+$" "" HF_TOKEN_ENDPOINT "${HF_TOKEN_ENDPOINT}")
if(EXISTS "$ENV{SSL_CERT_FILE}")
  set(CMAKE_TLS_CAINFO "$ENV{SSL_CERT_FILE}")
endif()

include("${CMAKE_CURRENT_LIST_DIR}/download-file.cmake")

# Sets `token` to HF_TOKEN if the endpoint may have it, and `token_advice` to a line for when the download fails.
function(find_token)
  string(STRIP "$ENV{HF_TOKEN}" token)
  set(token_advice " HF_TOKEN was sent; a gated or private model needs one that may read it.")
  if(token STREQUAL "")
    set(token_advice " A gated or private model needs an access token in HF_TOKEN.")
  elseif(HF_ENDPOINT MATCHES "^https?://(127\\.0\\.0\\.1|localhost)(:[0-9]+)?(/|$)")
    if(NOT "$ENV{no_proxy}$ENV{NO_PROXY}" MATCHES "^[*]+$")  # through a proxy, the token would leave this machine
      set(ENV{no_proxy} "127.0.0.1,localhost,$ENV{no_proxy},$ENV{NO_PROXY}")
    endif()
  elseif(NOT HF_ENDPOINT STREQUAL "https://huggingface.co" AND NOT HF_ENDPOINT STREQUAL HF_TOKEN_ENDPOINT)
    set(token "")
    set(token_advice " HF_TOKEN was not sent to this mirror. If you trust it, set HF_TOKEN_ENDPOINT to its address.")
  endif()
  if(token MATCHES "[^-A-Za-z0-9._~+/=]")
    message(FATAL_ERROR " HF_TOKEN holds a blank or another character that no access token has")
  endif()
  return(PROPAGATE token token_advice)
endfunction()

function(find_cache result)
  if(NOT GATEFOLD_CACHE STREQUAL "")
    set(cache "${GATEFOLD_CACHE}")
  elseif(CMAKE_HOST_WIN32 AND DEFINED ENV{LOCALAPPDATA})
    set(cache "$ENV{LOCALAPPDATA}/gatefold")
  elseif(IS_ABSOLUTE "$ENV{XDG_CACHE_HOME}")
    set(cache "$ENV{XDG_CACHE_HOME}/gatefold")
  elseif(NOT IS_ABSOLUTE "$ENV{HOME}")
    message(FATAL_ERROR "There is no home folder to keep the model in; set GATEFOLD_CACHE to a folder")
  elseif(CMAKE_HOST_APPLE)
    set(cache "$ENV{HOME}/Library/Caches/gatefold")
  else()
    set(cache "$ENV{HOME}/.cache/gatefold")
  endif()
  get_filename_component(cache "${cache}" ABSOLUTE)
  set(${result} "${cache}" PARENT_SCOPE)
endfunction()

# A file gets its name only after its checksum has passed, so the size is enough here, and takes no time.
function(is_cached result path size)
  set(${result} FALSE PARENT_SCOPE)
  if(EXISTS "${path}")
    file(SIZE "${path}" found)
    if(found STREQUAL size)
      set(${result} TRUE PARENT_SCOPE)
    endif()
  endif()
endfunction()

function(download folder name size checksum)
  # Of two runs at once, the second waits here and then finds the file.
  file(LOCK "${folder}/.lock" GUARD FUNCTION TIMEOUT 0 RESULT_VARIABLE busy)
  if(NOT busy STREQUAL "0")
    message(NOTICE "Waiting for another download into ${folder}")
    file(LOCK "${folder}/.lock" GUARD FUNCTION)
  endif()
  is_cached(cached "${folder}/${name}" ${size})
  if(cached)
    return()
  endif()

  set(url "${HF_ENDPOINT}/${REPOSITORY}/resolve/${REVISION}/${name}")
  math(EXPR megabytes "${size} / 1000000")
  if(megabytes GREATER 10)
    message(NOTICE "Downloading ${name} (${megabytes} MB) into ${folder}")
    set(progress SHOW_PROGRESS)
  else()
    message(NOTICE "Downloading ${name}")
    set(progress "")
  endif()
  find_token()
  download_file("${url}" "${folder}/${name}" ${size} ${checksum} "${token}" "${progress}")
  if(problem MATCHES "did not serve")
    string(APPEND problem "\n${token_advice}")
  endif()
  if(NOT problem STREQUAL "")
    # CMake does not rewrap lines that start with a blank.
    message(FATAL_ERROR
      " ${problem}\n"
      " Run the command again, or get ${REPOSITORY} in another way and name its folder:\n"
      "   export GATEFOLD_MODEL=/path/to/folder")
  endif()
endfunction()

if(GATEFOLD_MODEL STREQUAL "")
  find_cache(cache)
  string(SUBSTRING "${REVISION}" 0 12 short_revision)
  set(folder "${cache}/${NAME}-${short_revision}")
  while(FILES)
    list(POP_FRONT FILES name size checksum)
    is_cached(cached "${folder}/${name}" ${size})
    if(NOT cached)
      download("${folder}" ${name} ${size} ${checksum})
    endif()
  endwhile()
else()
  get_filename_component(folder "${GATEFOLD_MODEL}" ABSOLUTE)
  if(NOT EXISTS "${folder}")
    message(FATAL_ERROR " GATEFOLD_MODEL names ${folder}, which does not exist")
  endif()
endif()

message(STATUS "Model: ${folder}")
if(RUN)
  execute_process(COMMAND ${RUN} "${folder}" RESULT_VARIABLE result)
  if(NOT result EQUAL 0)
    message(FATAL_ERROR " ${RUN} failed: ${result}")
  endif()
endif()
