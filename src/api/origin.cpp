#include "api/origin.h"

#include "sys/text.h"

namespace paddock::api {
namespace {

constexpr std::size_t kMaxHostAndPort = 260;

}  // namespace

std::string origin_seen_by_client(const http::Request& request) {
  const auto first_of = [&](const char* name, std::string_view usual) {
    const std::string_view value = request.headers.find(name).value_or(usual);
    return std::string(sys::trim(value.substr(0, value.find(','))));
  };
  const std::string host = first_of("x-forwarded-host", request.headers.find("host").value_or("localhost"));
  if (host.size() > kMaxHostAndPort || !sys::is_word(host, "-_.:[]"))
    throw Error(ErrorKind::invalid, "the host's name is malformed");
  return (first_of("x-forwarded-proto", request.is_secure ? "https" : "http") == "https" ? "https://"
                                                                                         : "http://") +
         host;
}

}  // namespace paddock::api
