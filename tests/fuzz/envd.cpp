// A client's uploads and Connect frames. However the bytes are cut into pieces, they must read the same.
#include "api/e2b/envd/connect.h"
#include "http/gzip.h"
#include "http/multipart.h"

namespace paddock {
namespace {

using Body = std::function<Task<std::string>()>;

Task<std::string> take_piece(std::string_view& rest, std::size_t size) {
  const std::string piece(rest.substr(0, size));
  rest.remove_prefix(piece.size());
  co_return piece;
}

Task<> drain(Body body, std::string& all) {
  for (std::size_t count = 1; count > 0 && all.size() < 1'000'000;) {
    const std::string piece = co_await body();
    count = piece.size();
    all += piece;
  }
}

Task<> read_parts(Body body, std::string& all) {
  http::MultipartReader reader("multipart/form-data; boundary=b", std::move(body));
  const Body content = [&reader] { return reader.read_some(); };
  for (;;) {
    const std::optional<http::MultipartReader::Part> part = co_await reader.next_part();
    if (!part) co_return;
    all += fmt::format("<{}|{}>", part->name, part->filename.value_or("none"));
    co_await drain(content, all);
  }
}

Task<> read_frames(Body body, std::string& all) {
  api::e2b::FrameReader reader(std::move(body));
  for (;;) {
    const std::optional<json::value> message = co_await reader.next();
    if (!message) co_return;
    all += json::serialize(*message);
  }
}

// Empty if it is refused.
std::optional<std::string> read_all(std::size_t format, std::string_view bytes, std::size_t piece) {
  http::Request request{.read_some = [&] { return take_piece(bytes, piece); }};
  request.headers.add("content-encoding", "gzip");
  std::string all;
  Loop loop;
  try {
    if (format == 0) sys::run(loop, drain(http::decoded_body(request), all));
    if (format == 1) sys::run(loop, read_frames(request.read_some, all));
    if (format > 1) sys::run(loop, read_parts(request.read_some, all));
  } catch (const Error&) {
    return std::nullopt;
  }
  return all;
}

}  // namespace
}  // namespace paddock

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace std::string_literals;
  // Sound starts and ends, so that the fuzzer reaches what lies between.
  const std::array starts{"\x1f\x8b\x08\0\0\0\0\0\0\0"s, "\0\0\0"s, ""s,
                          "--b\r\nContent-Disposition: a; filename="s};
  if (size < 2) return 0;
  const std::size_t format = data[0] % starts.size();
  const std::string bytes =
      starts.at(format) + std::string(data + 2, data + size) + (format > 1 ? "\r\n--b--" : "");
  const auto whole = paddock::read_all(format, bytes, bytes.size());
  const auto in_pieces = paddock::read_all(format, bytes, data[1] + 1);
  // Where reading gzip stops at the limit depends on the pieces.
  const bool is_cut = std::max(whole.value_or("").size(), in_pieces.value_or("").size()) >= 1'000'000;
  if (whole != in_pieces && !is_cut) std::abort();
  return 0;
}
