#include "api/guest_files.h"

namespace paddock::api {
namespace {

constexpr Duration kContentPatience = 10min;

Task<> send_content(sys::Duplex& content, std::uint64_t most, const http::BodyWriter& write) {
  try {
    for (std::string bytes;; bytes.clear()) {
      const std::size_t count = co_await content.read(bytes, after(kContentPatience));
      if (count == 0) co_return;
      if (count > most) throw Error(ErrorKind::protocol, "the guest sent more than was asked for");
      most -= count;
      co_await write(bytes);
    }
  } catch (const Error& error) {
    throw Error(ErrorKind::unavailable, "{}", error.what()).with("cause_for_client", error.what());
  }
}

}  // namespace

void stream_content(http::Response& response, std::shared_ptr<control::Visit> visit,
                    std::shared_ptr<model::FileReading> reading, std::optional<std::uint64_t> most) {
  response.length = reading->length;
  response.stream = [visit = std::move(visit), reading = std::move(reading),
                     most](const http::BodyWriter& write) {
    return send_content(*reading->content, most.value_or(UINT64_MAX), write);
  };
}

}  // namespace paddock::api
