#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "sys/task.h"

namespace paddock::store {

using Value = std::variant<std::monostate, std::int64_t, std::string>;
using Row = std::vector<Value>;

inline Value column(Time time) { return time.time_since_epoch().count(); }
inline Value column(const std::optional<std::string>& text) { return text ? Value(*text) : Value(); }

// `sql` is a literal, in what SQLite and PostgreSQL share, with parameters $1, $2 and so on.
struct Statement {
  std::string_view sql;
  std::vector<Value> parameters;
  // A condition of the whole commit: if this changes no row, nothing is committed.
  bool must_change = false;
};

enum class Durability : std::uint8_t {
  // Survives the server's crash. Enough for what dies with the VMs anyway.
  process,
  // Survives a power cut.
  disk,
};

class Database {
 public:
  virtual ~Database() = default;

  // The bytes that it takes on disk.
  virtual Task<std::uint64_t> size() = 0;
  virtual Task<std::vector<Row>> query(Statement statement) = 0;
  // All or nothing. False if a statement that must change a row did not.
  virtual Task<bool> commit(std::vector<Statement> statements, Durability durability) = 0;
};

}  // namespace paddock::store
