#pragma once

#include "store/database.h"
#include "sys/json.h"

// Rows as records. Private to this folder.
namespace paddock::store {

inline Time time_of(const Value& value) { return Time(Time::duration(std::get<std::int64_t>(value))); }
inline const std::string& text_of(const Value& value) { return std::get<std::string>(value); }

inline std::string first_text(const Row& row) { return text_of(row.at(0)); }

template <class Record>
Record from_body(const Row& row) {
  return sys::decode<Record>(text_of(row.at(0)));
}

template <class Record>
Task<std::vector<Record>> select_all(Database& database, Record (*convert)(const Row&), Statement statement) {
  const std::vector<Row> rows = co_await database.query(std::move(statement));
  std::vector<Record> records;
  records.reserve(rows.size());
  for (const Row& row : rows) records.push_back(convert(row));
  co_return records;
}

template <class Record>
Task<std::optional<Record>> select_one(Database& database, Record (*convert)(const Row&),
                                       Statement statement) {
  const std::vector<Row> rows = co_await database.query(std::move(statement));
  if (rows.empty()) co_return std::nullopt;
  co_return convert(rows[0]);
}

}  // namespace paddock::store
