#include <algorithm>

#include "api/mcp/text.h"
#include "api/mcp/tools.h"
#include "sys/crypto.h"

namespace paddock::api::mcp {

namespace {

constexpr std::int64_t kMostBytesRead = 24'000;
// In base64 it stays under the 1 MiB that the official clients take as one event.
constexpr std::int64_t kLargestImage = 750'000;
constexpr std::size_t kMostListingBytes = 16'000;

enum class Encoding : std::uint8_t { text, base64 };
BOOST_DESCRIBE_ENUM(Encoding, text, base64)

// Each tool has only its own.
struct FileArguments {
  std::string sandbox_id;
  std::string path = ".";
  std::string content;
  Encoding encoding = Encoding::text;
  bool append = false;
  std::int64_t offset = 0;
  std::int64_t length = kMostBytesRead;
  std::int64_t depth = 1;
};
BOOST_DESCRIBE_STRUCT(FileArguments, (), (sandbox_id, path, content, encoding, append, offset, length, depth))

// The kinds that models take.
std::optional<std::string_view> image_type_of(std::string_view bytes) {
  if (bytes.starts_with("\x89PNG\r\n\x1a\n")) return "image/png";
  if (bytes.starts_with("\xff\xd8\xff")) return "image/jpeg";
  if (bytes.starts_with("GIF87a") || bytes.starts_with("GIF89a")) return "image/gif";
  if (bytes.starts_with("RIFF") && bytes.size() >= 12 && bytes.substr(8, 4) == "WEBP") return "image/webp";
  return std::nullopt;
}

std::string in_base64(std::string_view bytes) {
  std::string text;
  sys::append_base64(text, bytes);
  return text;
}

std::string content_target(const std::string& sandbox, const std::string& path) {
  if (path.size() > 4096) throw Error(ErrorKind::invalid, "`path` may have at most 4096 bytes");
  return fmt::format("{}/files/content?path={}", sandbox, http::encode_for_url(path));
}

Task<std::string> next_piece(std::string_view& rest) {
  const std::string piece(rest.substr(0, 256 * kKiB));
  rest.remove_prefix(piece.size());
  co_return piece;
}

Task<std::string> download(NativeClient& api, std::string target, std::int64_t offset, std::int64_t length) {
  http::Response answer = co_await api.exchange(
      api.request("GET", fmt::format("{}&offset={}&length={}", target, offset, length)));
  co_return std::move(answer.body);
}

Task<std::int64_t> size_of_file(NativeClient& api, std::string sandbox, std::string path) {
  json::value body;
  body.emplace_object()["path"] = path;
  body.as_object()["follow"] = true;
  const json::value answer = co_await api.send(api.request("POST", sandbox + "/files:stat", body));
  const json::value& entry = answer.at("entry");
  if (text_of(entry, "file_type") == "directory")
    throw Error(ErrorKind::invalid, "{} is a directory (list_files shows what it holds)", sys::quote(path));
  co_return sys::from_json<std::int64_t>(entry.at("size_bytes"));
}

Task<ToolResult> show_image(NativeClient& api, std::string target, std::string_view type, std::int64_t size) {
  if (size > kLargestImage) {
    throw Error(ErrorKind::too_large,
                "this image has {} bytes, and at most {} can be shown: make a smaller copy", size,
                kLargestImage);
  }
  const std::string bytes = co_await download(api, std::move(target), 0, size);
  ToolResult result{fmt::format("An image ({}) of {} bytes.", type, bytes.size())};
  result.image = json::object{{"type", "image"}, {"mimeType", type}, {"data", in_base64(bytes)}};
  co_return result;
}

// `bytes` begins at `offset`, and has one byte more than was asked for if the file goes on.
std::string show_part(std::string_view bytes, const FileArguments& given, std::int64_t offset,
                      std::int64_t size) {
  const bool has_more = std::ssize(bytes) > given.length;
  bytes = bytes.substr(0, given.length);
  std::string text;
  std::string remarks;
  if (given.encoding == Encoding::base64) {
    text = in_base64(bytes);
  } else if (looks_binary(bytes)) {
    return fmt::format(
        "[This is binary data, in a file of {} bytes. Read it with encoding \"base64\", or look into it with "
        "run_command.]",
        size);
  } else {
    if (has_more && !whole_at_end(bytes).empty()) bytes = whole_at_end(bytes);
    if (offset > 0 && !whole_at_start(bytes).empty()) {
      offset += std::ssize(bytes) - std::ssize(whole_at_start(bytes));
      bytes = whole_at_start(bytes);
    }
    text = as_text(bytes);
    if (text.size() != bytes.size())
      remarks = "\n[Bytes that are not text are shown as U+FFFD. Encoding \"base64\" gives them exactly.]";
  }
  if (bytes.empty())
    return offset == 0 ? "[The file is empty.]" : fmt::format("[The file has {} bytes.]", size);
  if (offset == 0 && !has_more) return text + remarks;
  const std::int64_t end = offset + std::ssize(bytes);
  // Files in /proc have no size.
  const std::string whole = size >= end ? fmt::format(" of {}", size) : "";
  const std::string next = has_more ? fmt::format(" For more, read from offset {}.", end) : "";
  return fmt::format("{}{}\n[These are bytes {} to {}{}.{}]", text, remarks, offset, end, whole, next);
}

// In JSON's quotes if it would otherwise be misread.
std::string file_name(const std::string& name) {
  const bool is_plain = as_text(name) == name && name.find_first_of("\t\r\n\"") == std::string::npos;
  return is_plain ? name : as_text(json::serialize(json::value(name)));
}

std::string listing_line(const json::value& entry) {
  const std::string type = text_of(entry, "file_type");
  const std::string path = file_name(text_of(entry, "path"));
  if (type == "directory") return path + "/\n";
  if (type == "symlink") return fmt::format("{} -> {}\n", path, file_name(text_of(entry, "symlink_target")));
  if (type != "file") return path + " (special)\n";
  return fmt::format("{} ({} bytes)\n", path, json::serialize(entry.at("size_bytes")));
}

}  // namespace

Task<> upload(NativeClient& api, std::string sandbox, std::string path, std::string content, bool append) {
  http::ClientRequest request =
      api.request("PUT", fmt::format("{}&append={}", content_target(sandbox, path), append));
  request.headers.add("content-type", "application/octet-stream");
  // As a stream, so that an early refusal is read rather than lost with the connection.
  request.more_body = [rest = std::string_view(content)]() mutable { return next_piece(rest); };
  co_await api.send(std::move(request));
}

Task<ToolResult> read_file(Workspace& workspace, const json::value& arguments) {
  const auto given = sys::from_json<FileArguments>(arguments);
  require_range("length", given.length, 1, kMostBytesRead);
  require_range("offset", given.offset, -(std::int64_t{1} << 53), std::int64_t{1} << 53);
  NativeClient& api = workspace.api();
  const std::string sandbox = co_await workspace.reach(given.sandbox_id);
  const std::string target = content_target(sandbox, given.path);
  const std::int64_t size = co_await size_of_file(api, sandbox, given.path);
  const std::int64_t offset =
      given.offset >= 0 ? given.offset : std::max<std::int64_t>(0, size + given.offset);
  const std::string bytes = co_await download(api, target, offset, given.length + 1);
  const std::optional<std::string_view> image_type = image_type_of(bytes);
  if (image_type && offset == 0 && given.encoding == Encoding::text)
    co_return co_await show_image(api, target, *image_type, size);
  co_return ToolResult{show_part(bytes, given, offset, size)};
}

Task<ToolResult> write_file(Workspace& workspace, const json::value& arguments) {
  auto given = sys::from_json<FileArguments>(arguments);
  std::optional<std::string> content = std::move(given.content);
  if (given.encoding == Encoding::base64) {
    std::erase_if(*content, [](char c) { return c == '\n' || c == '\r'; });
    content = sys::decode_base64(*content);
  }
  if (!content) throw Error(ErrorKind::invalid, "`content` is not base64");
  const std::size_t size = content->size();
  const std::string sandbox = co_await workspace.reach(given.sandbox_id);
  co_await upload(workspace.api(), sandbox, given.path, std::move(*content), given.append);
  co_return ToolResult{
      fmt::format("{} {} bytes to {}", given.append ? "Appended" : "Wrote", size, file_name(given.path))};
}

Task<ToolResult> list_files(Workspace& workspace, const json::value& arguments) {
  const auto given = sys::from_json<FileArguments>(arguments);
  require_range("depth", given.depth, 1, 20);
  const std::string sandbox = co_await workspace.reach(given.sandbox_id);
  json::value body;
  body.emplace_object()["path"] = given.path;
  body.as_object()["depth"] = given.depth;
  NativeClient& api = workspace.api();
  const json::value answer = co_await api.send(api.request("POST", sandbox + "/files:list", body));
  const json::array& entries = answer.at("entries").as_array();
  std::string text = entries.empty() ? "[The directory is empty.]" : "";
  for (std::size_t shown = 0; shown < entries.size(); ++shown) {
    const std::string line = listing_line(entries[shown]);
    if (text.size() + line.size() > kMostListingBytes) {
      text += fmt::format("[{} of {} entries are left out. List less, or use `find` with run_command.]",
                          entries.size() - shown, entries.size());
      break;
    }
    text += line;
  }
  co_return ToolResult{text};
}

}  // namespace paddock::api::mcp
