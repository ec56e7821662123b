// A guest's bytes, through the parser and into a volume's service.
#include <fcntl.h>

#include <cstdlib>

#include "sys/error.h"
#include "sys/ids.h"
#include "volume/folder.h"
#include "volume/service.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  namespace files = paddock::link::files;
  namespace sys = paddock::sys;
  constexpr std::uint64_t kSize = 64 * paddock::kKiB;
  std::string_view bytes(reinterpret_cast<const char*>(data), size);
  files::parse_entries(bytes);

  const sys::TemporaryFolder folder(paddock::fs::temp_directory_path() / sys::make_id("paddock-fuzz-"));
  paddock::volume::Service service(sys::open_file(folder.path(), O_RDONLY | O_DIRECTORY), kSize);
  // Nodes are random numbers, so the input picks among those that it has been given.
  std::vector<files::NodeId> nodes{files::kRoot};
  for (;;) {
    std::optional<files::Request> request;
    try {
      request = files::parse_request(bytes);
    } catch (const paddock::Error&) {
      return 0;
    }
    if (!request) return 0;
    if (files::encode(*request) != bytes.substr(0, request->size())) std::abort();
    bytes.remove_prefix(request->size());
    for (files::NodeId* node : {&request->head.node, &request->head.other})
      *node = nodes[*node % nodes.size()];
    if (request->head.op == files::Op::sync) continue;

    paddock::link::ByteQueue replies;
    service.answer({"client", false}, *request, replies);
    const std::optional<files::Reply> reply = files::parse_reply(replies.view());
    if (reply.has_value() != files::has_reply(request->head.op)) std::abort();
    if (reply && reply->head.attributes.node != 0) nodes.push_back(reply->head.attributes.node);
    if (reply && reply->head.attributes.size > kSize) std::abort();
  }
}
