#pragma once

#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "sys/ip.h"

namespace paddock::egress {

// The addresses that one guest is given for names. A connection to one means its name, so the guest never
// learns or chooses a real address, and a lookup needs no resolver.
//
// The table is a ring of records, and its file is a header and that ring. When it is full the oldest name
// goes. An address comes from the name's hash, so it is mostly the same again later, and in other sandboxes.
class StandIns {
 public:
  static constexpr std::size_t kCapacity = 16'384;

  // To be made to the file.
  struct Write {
    std::size_t offset;
    std::string bytes;
  };

  // Skips what is damaged, and all of a file in another format.
  void load(std::string_view file);

  static bool is_stand_in(const sys::IpAddress& address);
  const std::string* name_at(const sys::IpAddress& address) const;
  sys::IpAddress address_for(const std::string& name, std::vector<Write>& writes);

 private:
  struct Record {
    std::uint64_t serial = 0;
    std::uint32_t address = 0;
    std::string name;
  };

  void put(Record record);

  std::vector<Record> ring_;
  std::unordered_map<std::string, std::uint32_t> addresses_;
  std::unordered_map<std::uint32_t, std::size_t> slots_;
  std::uint64_t next_serial_ = 0;
};

}  // namespace paddock::egress
