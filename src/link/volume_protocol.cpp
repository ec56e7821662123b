#include "link/volume_protocol.h"

#include "link/bytes.h"
#include "sys/error.h"

namespace paddock::link::files {

std::string encode(const Request& request) {
  RequestHead head = request.head;
  head.name_size = static_cast<std::uint16_t>(request.name.size());
  head.data_size = static_cast<std::uint32_t>(request.data.size());
  std::string bytes;
  bytes.reserve(request.size());
  append_number(bytes, head);
  bytes.append(request.name).append(request.data);
  return bytes;
}

std::optional<Request> parse_request(std::string_view bytes) {
  if (bytes.size() < sizeof(RequestHead)) return std::nullopt;
  const auto head = number_at<RequestHead>(bytes, 0);
  if (head.op < Op::keep_open || head.op > Op::rename || head.slot >= kSlots || head.data_size > kMaxData)
    throw Error(ErrorKind::protocol, "bytes that are no request to a volume");
  bytes.remove_prefix(sizeof head);
  if (bytes.size() < std::size_t{head.name_size} + head.data_size) return std::nullopt;
  return Request{head, bytes.substr(0, head.name_size), bytes.substr(head.name_size, head.data_size)};
}

std::optional<Reply> parse_reply(std::string_view bytes) {
  if (bytes.size() < sizeof(ReplyHead)) return std::nullopt;
  const auto head = number_at<ReplyHead>(bytes, 0);
  if (head.data_size > kMaxData) throw Error(ErrorKind::protocol, "bytes that are no reply from a volume");
  if (bytes.size() < sizeof head + head.data_size) return std::nullopt;
  return Reply{head, bytes.substr(sizeof head, head.data_size)};
}

// The attributes, the name's length (1), and the name.
void append_entry(std::string& data, const Entry& entry) {
  append_number(data, entry.attributes);
  append_number(data, static_cast<std::uint8_t>(entry.name.size()));
  data.append(entry.name);
}

std::vector<Entry> parse_entries(std::string_view data) {
  std::vector<Entry> entries;
  while (data.size() > sizeof(Attributes)) {
    const std::string_view name =
        data.substr(sizeof(Attributes) + 1, number_at<std::uint8_t>(data, sizeof(Attributes)));
    entries.push_back({number_at<Attributes>(data, 0), name});
    data.remove_prefix(sizeof(Attributes) + 1 + name.size());
  }
  return entries;
}

}  // namespace paddock::link::files
