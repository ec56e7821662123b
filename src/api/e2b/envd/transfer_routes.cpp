#include <set>

#include "api/e2b/envd/envd.h"
#include "api/guest_files.h"
#include "http/client.h"
#include "http/gzip.h"
#include "http/multipart.h"
#include "sys/text.h"

namespace paddock::api::e2b {
namespace {

using model::FileVerb;

// With their names, as ext4 keeps them in one block.
constexpr std::size_t kMaxMetadataBytes = 3 * kKiB;
constexpr std::size_t kMaxReceiptBytes = 16 * kMiB;  // Of the paths, and of the answer that lists them.
// Small files go to the guest together, as each call there costs far more than a file.
constexpr std::size_t kSmallFile = 256 * kKiB;
constexpr std::size_t kBatchFiles = 100;

model::FileAttributes metadata_in(const http::Headers& headers) {
  constexpr std::string_view kPrefix = "x-metadata-";
  model::FileAttributes metadata;
  std::size_t bytes = 0;
  for (const auto& [field, value] : headers) {
    const std::string name = sys::to_lower(field);
    if (!name.starts_with(kPrefix) || name == kPrefix) continue;
    metadata[name.substr(kPrefix.size())] = sys::as_utf8(value);
    bytes += name.size() + value.size();
    if (bytes > kMaxMetadataBytes || name.size() > 246)
      throw Error(ErrorKind::invalid, "a file's metadata may hold 3 KiB, with keys of at most 235 bytes");
  }
  return metadata;
}

Task<std::string> first_then(std::string& first, const model::ByteSource& rest) {
  if (!first.empty() || !rest) co_return std::exchange(first, {});
  co_return co_await rest();
}

// The files of one request. Each changes only once it has arrived whole.
class Upload {
 public:
  Upload(const Call& call, model::Guest& guest)
      : guest_(guest), request_(file_request(call, FileVerb::write, "")) {
    request_.path.clear();
    request_.attribute_prefix = kMetadataPrefix;
    request_.attributes = metadata_in(call.request.headers);
  }

  Task<> add(std::string path, const model::ByteSource& content) {
    if (path.empty()) throw Error(ErrorKind::invalid, "a file needs a `path`, or its part a `filename`");
    path = guest_path(path);
    if (!paths_.insert(path).second)
      throw Error(ErrorKind::invalid, "{} is in the upload twice", sys::quote(path));
    count_for_receipt(path.size());
    std::string start;
    bool is_whole = false;
    while (!is_whole && start.size() < kSmallFile) {
      const std::string piece = co_await content();
      is_whole = piece.empty();
      start += piece;
    }
    if (!is_whole || request_.batch.size() == kBatchFiles || batched_.size() >= kSmallFile) co_await flush();
    if (is_whole) {
      request_.batch.push_back({path, start.size()});
      batched_ += start;
      co_return;
    }
    model::FileRequest request = request_;
    request.path = path;
    co_await send(std::move(request), start, content);
  }

  // Returns a JSON array of them.
  Task<std::string> finish() {
    co_await flush();
    co_return "[" + written_ + "]";
  }

 private:
  void count_for_receipt(std::size_t bytes) {
    receipt_bytes_ += bytes;
    if (receipt_bytes_ > kMaxReceiptBytes)
      throw Error(ErrorKind::too_large, "there are too many files for one upload");
  }

  Task<> flush() {
    if (request_.batch.empty()) co_return;
    const model::ByteSource nothing;
    co_await send(request_, batched_, nothing);
    request_.batch.clear();
  }

  Task<> send(model::FileRequest request, std::string& first, const model::ByteSource& rest) {
    const std::size_t count = std::max<std::size_t>(request.batch.size(), 1);
    const model::ByteSource input = [&] { return first_then(first, rest); };
    const model::FileResult result = co_await guest_.work_on_files(std::move(request), input);
    if (result.entries.size() != count) throw Error(ErrorKind::protocol, "the guest did not name the files");
    for (const model::FileInfo& file : result.entries) {
      const std::string path = sys::as_utf8(std::string_view(file.path).substr(0, 2 * PATH_MAX));
      json::object entry{{"name", name_in(path)}, {"path", path}, {"type", "file"}};
      if (!request_.attributes.empty()) entry["metadata"] = sys::to_json(request_.attributes);
      const std::string text = json::serialize(entry);
      count_for_receipt(text.size());
      written_.append(written_.empty() ? "" : ",").append(text);
    }
  }

  model::Guest& guest_;
  model::FileRequest request_;
  std::string batched_;
  std::set<std::string> paths_;
  std::size_t receipt_bytes_ = 0;
  std::string written_;
};

Task<http::Response> upload_files(const Call& call) {
  http::Request& request = call.request;
  const model::ByteSource body = http::decoded_body(request);
  const std::string path = call.query("path").value_or("");
  const std::shared_ptr<control::Visit> visit = co_await visit_guest(call, control::Use::access);
  Upload upload(call, visit->guest());
  if (request.headers.lists("content-type", "multipart/form-data")) {
    http::MultipartReader parts(request.headers.find("content-type").value(), body);
    const model::ByteSource content = [&parts] { return parts.read_some(); };
    for (;;) {
      const std::optional<http::MultipartReader::Part> part = co_await parts.next_part();
      if (!part) break;
      const std::string target = path.empty() ? part->filename.value_or("") : path;
      if (part->name == "file") co_await upload.add(target, content);
    }
    co_await body();  // Its last line end, so that the connection can be used again.
  } else {
    co_await upload.add(path, body);
  }
  http::Response response = json_response(200, nullptr);
  response.body = co_await upload.finish();
  co_return response;
}

struct ByteRange {
  std::optional<std::uint64_t> first;
  std::optional<std::uint64_t> last;  // Without `first`, how many at the end.
};

// A server may ignore the header, as this does with all but one plain range.
std::optional<ByteRange> range_in(const http::Request& request) {
  constexpr std::string_view kUnit = "bytes=";
  const std::string_view header = request.headers.find("range").value_or("");
  if (!header.starts_with(kUnit) || request.headers.find("if-range")) return std::nullopt;
  const std::vector<std::string_view> ends = sys::split(header.substr(kUnit.size()), '-');
  if (ends.size() != 2 || header.find(',') != std::string_view::npos) return std::nullopt;
  const ByteRange range{sys::parse_number<std::uint64_t>(ends[0]), sys::parse_number<std::uint64_t>(ends[1])};
  const bool is_sound =
      range.first ? range.last.value_or(UINT64_MAX) >= *range.first : range.last.has_value();
  return is_sound ? std::optional(range) : std::nullopt;
}

// Narrows `request` to the range.
Task<> apply_range(model::Guest& guest, ByteRange range, model::FileRequest& request,
                   http::Response& response) {
  const model::FileRequest examine{
      .path = request.path, .user = request.user, .follow = true, .privileged = true};
  const model::FileResult found = co_await guest.work_on_files(examine, nullptr);
  const std::uint64_t size = found.entries.at(0).size_bytes;
  request.offset = range.first.value_or(size - std::min(size, range.last.value_or(0)));
  if (request.offset >= size)
    throw Error(ErrorKind::invalid, "the file has only {} bytes", size).with("e2b_status", "416");
  const std::uint64_t last = range.first ? std::min(range.last.value_or(size), size - 1) : size - 1;
  request.length = last - request.offset + 1;
  response.status = 206;
  response.headers.add("content-range", fmt::format("bytes {}-{}/{}", request.offset, last, size));
}

Task<http::Response> download_file(const Call& call) {
  model::FileRequest request = file_request(call, FileVerb::read, call.query("path").value_or(""));
  const std::shared_ptr<control::Visit> visit = co_await visit_guest(call, control::Use::access);
  http::Response response;
  if (const std::optional<ByteRange> range = range_in(call.request))
    co_await apply_range(visit->guest(), *range, request, response);
  const auto reading = std::make_shared<model::FileReading>();
  *reading = co_await visit->guest().read_files(request);
  // A browser may come by a signed URL, and this is the API's origin.
  response.headers.add("content-type", "application/octet-stream");
  response.headers.add("content-disposition",
                       "attachment; filename*=UTF-8''" + http::encode_for_url(name_in(request.path)));
  response.headers.add("x-content-type-options", "nosniff");
  response.headers.add("cache-control", "no-store");
  response.headers.add("accept-ranges", "bytes");
  stream_content(response, visit, reading, request.length);
  co_return response;
}

}  // namespace

std::span<const Route> transfer_routes() {
  static constexpr auto kRoutes = std::to_array<Route>({
      envd_route("/files", download_file, "GET"),
      envd_route("/files", upload_files),
  });
  return kRoutes;
}

}  // namespace paddock::api::e2b
