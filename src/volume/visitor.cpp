#include "volume/visitor.h"

namespace paddock::volume {
namespace {

// The server may be reading millions of names, or syncing a large file.
constexpr Duration kReplyPatience = 10min;

}  // namespace

Task<link::files::Reply> Visitor::ask(link::files::RequestHead head, std::string_view name,
                                      std::string_view data) {
  const Deadline deadline = after(kReplyPatience);
  const std::string request = link::files::encode({head, name, data});
  co_await server_->write(request, deadline);
  for (input_.clear();;) {
    const std::size_t count = co_await server_->read(input_, deadline);
    if (count == 0) throw Error(ErrorKind::unavailable, "the volume was deleted, or its server has ended");
    if (const std::optional<link::files::Reply> reply = link::files::parse_reply(input_)) co_return *reply;
  }
}

}  // namespace paddock::volume
