#include "http/gzip.h"

#include <zlib.h>

#include "sys/files.h"
#include "sys/text.h"

namespace paddock::http {
namespace {

constexpr std::size_t kInflatedPiece = 256 * kKiB;

class GzipBody {
 public:
  explicit GzipBody(Request& request) : request_(request) {
    if (inflateInit2(&stream_, MAX_WBITS + 16) != Z_OK) throw std::bad_alloc();
  }
  GzipBody(const GzipBody&) = delete;
  GzipBody& operator=(const GzipBody&) = delete;
  ~GzipBody() { inflateEnd(&stream_); }

  Task<std::string> read_some() {
    std::string piece;
    while (piece.empty()) {
      co_await sys::yield();  // A few bytes can stand for gigabytes.
      if (stream_.avail_in == 0) {
        input_ = co_await request_.read_some();
        if (input_.empty() && is_whole_) break;
        stream_.next_in = reinterpret_cast<Bytef*>(input_.data());
        stream_.avail_in = input_.size();
      }
      if (is_whole_) inflateReset(&stream_);  // Another member follows.
      piece.resize(kInflatedPiece);
      stream_.next_out = reinterpret_cast<Bytef*>(piece.data());
      stream_.avail_out = piece.size();
      const int result = inflate(&stream_, Z_NO_FLUSH);
      if (result != Z_OK && result != Z_STREAM_END)
        throw Error(ErrorKind::invalid, "the body is damaged gzip, or is cut short");
      is_whole_ = result == Z_STREAM_END;
      piece.resize(piece.size() - stream_.avail_out);
    }
    co_return piece;
  }

 private:
  Request& request_;
  z_stream stream_{};
  std::string input_;
  bool is_whole_ = false;
};

}  // namespace

std::function<Task<std::string>()> decoded_body(Request& request) {
  const std::string encoding = sys::to_lower(request.headers.find("content-encoding").value_or("identity"));
  if (encoding == "identity") return request.read_some;
  if (encoding != "gzip") throw Error(ErrorKind::invalid, "the only content encoding is gzip");
  return [body = std::make_shared<GzipBody>(request)] { return body->read_some(); };
}

}  // namespace paddock::http
