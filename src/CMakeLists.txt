paddock_embed(api/mcp/tools.json)
paddock_embed(control/build/furnishing.sh)
paddock_embed(control/build/steps.sh)
paddock_embed_folder(image/setup *.*)
paddock_embed_folder(image/interpreter *.*)
paddock_embed_folder(image/mcp_gateway *.*)
paddock_embed_folder(api/native/openapi *.json)
paddock_embed_folder(egress/selftest *.py)

# The files of these folders that need neither the event loop nor shared libraries. The agent is built from
# them too, as a static program.
set(portable_sources
    sys/error.cpp sys/fd.cpp sys/files.cpp sys/ids.cpp sys/json.cpp sys/tree.cpp
    link/channel.cpp link/endpoint.cpp link/protocol.cpp link/volume_protocol.cpp link/wire.cpp)

paddock_layer(sys APART sys/asio.cpp sys/log.cpp LINKS OpenSSL::Crypto spdlog::spdlog LibArchive::LibArchive)
target_link_libraries(paddock_sys PUBLIC Boost::json fmt::fmt Threads::Threads)
paddock_layer(model USES sys LINKS ${IDN2} ${PSL})
paddock_layer(http USES sys LINKS Boost::url OpenSSL::SSL ZLIB::ZLIB ${NGHTTP2} ${WSLAY})
paddock_layer(link USES model sys LINKS ${NGHTTP2})
paddock_layer(jail USES sys LINKS ${SECCOMP})
paddock_layer(blob USES sys LINKS ${ZSTD})
paddock_layer(store USES model sys LINKS SQLite::SQLite3)
paddock_layer(engine USES jail http model sys)
paddock_layer(egress USES jail http model sys
              LINKS Boost::url OpenSSL::Crypto ZLIB::ZLIB ${CARES} ${LDNS} ${PSL} APART egress/gateway/dns_message.cpp egress/selftest.cpp)
paddock_layer(snapshot USES blob model sys)
paddock_layer(image USES jail model sys LINKS LibArchive::LibArchive ${EXT2FS} ${COM_ERR} ${ISAL} ${ZSTD})
paddock_layer(volume USES jail link sys)
paddock_layer(guest USES link model sys LINKS ${FUSE_STATIC} WITHOUT guest/main.cpp)
paddock_layer(node USES engine egress snapshot image volume blob jail link model sys)
paddock_layer(control USES store model sys)
paddock_layer(api USES control store http model sys)
# MCP and E2B are translation units of their own, so that the largest folder builds on two cores.
get_target_property(api_sources paddock_api SOURCES)
file(GLOB mcp_sources api/mcp/*.cpp)
file(GLOB_RECURSE e2b_sources api/e2b/*.cpp)
set_source_files_properties(${api_sources} PROPERTIES UNITY_GROUP routes)
set_source_files_properties(${mcp_sources} PROPERTIES UNITY_GROUP mcp)
set_source_files_properties(${e2b_sources} PROPERTIES UNITY_GROUP e2b)
set_target_properties(paddock_api PROPERTIES UNITY_BUILD_MODE GROUP)
target_compile_definitions(paddock_api PRIVATE PADDOCK_VERSION="${PROJECT_VERSION}")
paddock_layer(cli USES api control node engine egress image volume jail store http model sys
              WITHOUT cli/main.cpp LINKS CLI11::CLI11 tomlplusplus::tomlplusplus)
# Two translation units, so that only one sees CLI11.
get_target_property(cli_sources paddock_cli SOURCES)
file(GLOB parser_sources cli/parser/*.cpp)
set_source_files_properties(${cli_sources} PROPERTIES UNITY_GROUP commands)
set_source_files_properties(${parser_sources} PROPERTIES UNITY_GROUP parser)
set_target_properties(paddock_cli PROPERTIES UNITY_BUILD_MODE GROUP)
target_compile_definitions(paddock_cli PRIVATE PADDOCK_VERSION="${PROJECT_VERSION}")

add_executable(paddock cli/main.cpp)
target_link_libraries(paddock PRIVATE paddock_cli)
paddock_sanitize(paddock)

# Never sanitized: it is static, and runs in the guest.
get_target_property(guest_sources paddock_guest SOURCES)
set_target_properties(paddock_guest PROPERTIES EXCLUDE_FROM_ALL ON)  # Only tests link it.
add_executable(paddock-guest guest/main.cpp ${guest_sources} ${portable_sources})
target_compile_definitions(paddock-guest PRIVATE FMT_HEADER_ONLY)
target_link_libraries(paddock-guest PRIVATE Boost::json ${NGHTTP2} ${ARCHIVE_STATIC} ${ZLIB_STATIC} ${FUSE_STATIC})
# Only the part of libfuse that the agent does not use calls dlopen, which the linker would warn of.
target_link_options(paddock-guest PRIVATE -static -s -Wl,--wrap=dlopen,--defsym=__wrap_dlopen=abort)
add_dependencies(paddock paddock-guest)
