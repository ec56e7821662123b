#include "egress/gateway/stand_ins.h"

#include <fmt/format.h>

#include "model/target.h"
#include "sys/crypto.h"
#include "sys/text.h"

namespace paddock::egress {
namespace {

// 198.18.0.0/15 is set aside for benchmarks, and is routed nowhere.
constexpr std::uint32_t kFirstStandIn = 0xc612'0000;
constexpr std::uint32_t kStandInCount = 1 << 17;

// Lines of one length: "SERIAL ADDRESS NAME", and spaces.
constexpr std::size_t kLineSize = 320;
constexpr std::string_view kNamesHeader = "paddock-names 1";

std::string padded(std::string_view text) { return fmt::format("{:<{}}\n", text, kLineSize - 1); }

}  // namespace

void StandIns::load(std::string_view file) {
  if (!file.starts_with(padded(kNamesHeader))) return;
  for (std::size_t slot = 0; slot < kCapacity && (slot + 2) * kLineSize <= file.size(); ++slot) {
    const auto fields = sys::split(sys::trim(file.substr((slot + 1) * kLineSize, kLineSize)), ' ');
    if (fields.size() != 3) continue;
    const auto serial = sys::parse_number<std::uint64_t>(fields[0]);
    const auto address = sys::IpAddress::parse(fields[1]);
    const auto name = model::parse_host_name(fields[2]);
    if (serial && *serial % kCapacity == slot && address && is_stand_in(*address) && name &&
        !addresses_.contains(*name) && !slots_.contains(address->v4()))
      put({*serial, address->v4(), *name});
  }
}

bool StandIns::is_stand_in(const sys::IpAddress& address) {
  return address.is_v4() && address.v4() - kFirstStandIn < kStandInCount;
}

const std::string* StandIns::name_at(const sys::IpAddress& address) const {
  const auto slot = slots_.find(address.v4());
  return slot == slots_.end() ? nullptr : &ring_[slot->second].name;
}

sys::IpAddress StandIns::address_for(const std::string& name, std::vector<Write>& writes) {
  if (const auto known = addresses_.find(name); known != addresses_.end())
    return sys::IpAddress::from_v4(known->second);
  std::uint32_t chosen = 0;
  // Some programs refuse an address that ends in 0 or 255.
  for (int attempt = 0; chosen % 256 == 0 || chosen % 256 == 255 || slots_.contains(chosen); ++attempt) {
    const std::string hash = sys::sha256_hex(fmt::format("{} {}", attempt, name));
    chosen = kFirstStandIn + std::stoul(hash.substr(0, 8), nullptr, 16) % kStandInCount;
  }
  const sys::IpAddress address = sys::IpAddress::from_v4(chosen);
  if (next_serial_ == 0) writes.push_back({0, padded(kNamesHeader)});
  writes.push_back({(next_serial_ % kCapacity + 1) * kLineSize,
                    padded(fmt::format("{} {} {}", next_serial_, address.text(), name))});
  put({next_serial_, chosen, name});
  return address;
}

void StandIns::put(Record record) {
  const std::size_t slot = record.serial % kCapacity;
  ring_.resize(std::max(ring_.size(), slot + 1));
  addresses_.erase(ring_[slot].name);
  slots_.erase(ring_[slot].address);
  addresses_[record.name] = record.address;
  slots_[record.address] = slot;
  next_serial_ = std::max(next_serial_, record.serial + 1);
  ring_[slot] = std::move(record);
}

}  // namespace paddock::egress
