#include "engine/qemu/disk_marks.h"

#include "engine/qemu/command_line.h"
#include "engine/qemu/nbd.h"
#include "sys/log.h"
#include "sys/socket.h"

namespace paddock::engine::qemu {
namespace {

// QEMU exports only a bitmap that stands still, so a mark is copied to this one.
constexpr const char* kReadableCopy = "copy";

struct Bitmap {
  std::string name;
};
BOOST_DESCRIBE_STRUCT(Bitmap, (), (name))

Task<std::vector<std::string>> list_marks(Monitor& monitor) {
  const json::value nodes = co_await monitor.execute("query-named-block-nodes", R"({"flat":true})");
  std::vector<std::string> names;
  for (const json::value& node : sys::from_json<std::vector<json::value>>(nodes)) {
    auto fields = sys::from_json<std::map<std::string, json::value>>(node);
    if (fields["node-name"] != kScratchNode || fields["dirty-bitmaps"].is_null()) continue;
    for (auto& bitmap : sys::from_json<std::vector<Bitmap>>(fields["dirty-bitmaps"]))
      names.push_back(std::move(bitmap.name));
  }
  co_return names;
}

std::string bitmap_named(const std::string& name, bool disabled = false) {
  json::object arguments{{"node", kScratchNode}, {"name", name}};
  if (disabled) arguments["disabled"] = true;
  return json::serialize(arguments);
}

Task<> export_copy(Monitor& monitor, const std::string& name, const fs::path& socket) {
  co_await monitor.execute("block-dirty-bitmap-add", bitmap_named(kReadableCopy, true));
  co_await monitor.execute(
      "block-dirty-bitmap-merge",
      fmt::format(R"({{"node":"{}","target":"{}","bitmaps":["{}"]}})", kScratchNode, kReadableCopy, name));
  ::unlink(socket.c_str());
  const sys::Fd listener = sys::listen_unix(socket);
  co_await monitor.execute("getfd", R"({"fdname":"nbd"})", listener.get());
  co_await monitor.execute("nbd-server-start", R"({"addr":{"type":"fd","data":{"str":"nbd"}}})");
  co_await monitor.execute(
      "block-export-add",
      fmt::format(R"({{"type":"nbd","id":"marks","name":"","node-name":"{}","bitmaps":["{}"]}})",
                  kScratchNode, kReadableCopy));
}

Task<> end_export(Monitor& monitor) {
  try {
    co_await monitor.execute("nbd-server-stop");
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::internal) throw;  // It had not begun.
  }
  // Its export may let go of it only a moment later, and then the next use removes it.
  try {
    co_await monitor.execute("block-dirty-bitmap-remove", bitmap_named(kReadableCopy));
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::internal) throw;
  }
}

Task<> read_copy(Loop& loop, Monitor& monitor, const std::string& name, const fs::path& socket,
                 std::uint64_t disk_size, std::optional<sys::Extents>& written) {
  co_await export_copy(monitor, name, socket);
  sys::Stream connection(loop, sys::connect_unix(socket));
  written = co_await read_dirty_bitmap(connection, kReadableCopy, disk_size);
}

}  // namespace

Task<> add_disk_mark(Monitor& monitor, std::string name, std::string keep) {
  const std::vector<std::string> marks = co_await list_marks(monitor);
  for (const std::string& mark : marks) {
    if (mark == kReadableCopy) {
      co_await end_export(monitor);
    } else if (mark != keep) {
      co_await monitor.execute("block-dirty-bitmap-remove", bitmap_named(mark));
    }
  }
  co_await monitor.execute("block-dirty-bitmap-add", bitmap_named(name));
}

Task<std::optional<sys::Extents>> read_disk_mark(Loop& loop, Monitor& monitor, std::string name,
                                                 fs::path socket, std::uint64_t disk_size) {
  const std::vector<std::string> marks = co_await list_marks(monitor);
  std::optional<sys::Extents> written;
  if (std::ranges::find(marks, name) == marks.end()) co_return written;
  if (std::ranges::find(marks, kReadableCopy) != marks.end()) co_await end_export(monitor);
  try {
    co_await sys::finally(read_copy(loop, monitor, name, socket, disk_size, written), end_export(monitor));
  } catch (const Error& error) {
    log::warning("a whole disk is read, as its VMM does not say what has changed: {}", error.what());
  }
  co_return written;
}

}  // namespace paddock::engine::qemu
