#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include <boost/describe.hpp>
#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>
#include <boost/json/value.hpp>
#include <boost/mp11/algorithm.hpp>

#include "sys/error.h"
#include "sys/time.h"

// Maps described structs and enums to JSON and back. Unlike Boost 1.81's own mapping, it ignores unknown
// keys, keeps the default of an absent or null one, and names the field that does not fit.
namespace paddock {

namespace json = boost::json;

namespace sys {

template <class T>
concept Optional = std::is_same_v<T, std::optional<typename T::value_type>>;
template <class T>
concept Vector = std::is_same_v<T, std::vector<typename T::value_type>>;
template <class T>
concept StringMap = std::is_same_v<T, std::map<std::string, typename T::mapped_type>>;
template <class T>
using Members = boost::describe::describe_members<T, boost::describe::mod_public>;

template <class Enum>
std::string_view name_of(Enum value) {
  return boost::describe::enum_to_string(value, "unknown");
}

template <class Enum>
std::string names_of() {
  std::string names;
  boost::mp11::mp_for_each<boost::describe::describe_enumerators<Enum>>(
      [&](auto choice) { names += fmt::format("{}\"{}\"", names.empty() ? "" : " or ", choice.name); });
  return names;
}

template <class T>
json::value to_json(const T& value) {
  if constexpr (Optional<T>) {
    return value ? to_json(*value) : json::value();
  } else if constexpr (std::is_enum_v<T>) {
    return json::value(name_of(value));
  } else if constexpr (std::is_same_v<T, Time>) {
    return json::value(value.time_since_epoch().count());
  } else if constexpr (Vector<T>) {
    json::array array;
    for (const auto& item : value) array.push_back(to_json(item));
    return array;
  } else if constexpr (StringMap<T>) {
    json::object object;
    for (const auto& [key, item] : value) object.emplace(key, to_json(item));
    return object;
  } else if constexpr (boost::describe::has_describe_members<T>::value) {
    json::object object;
    boost::mp11::mp_for_each<Members<T>>(
        [&](auto member) { object.emplace(member.name, to_json(value.*member.pointer)); });
    return object;
  } else {
    return json::value(value);
  }
}

[[noreturn]] void throw_wrong_shape(std::string_view field, std::string_view wanted);

template <class T>
void read_json(const json::value& source, T& target, std::string_view field) {
  if constexpr (std::is_same_v<T, json::value>) {
    target = source;
  } else if constexpr (Optional<T>) {
    read_json(source, target.emplace(), field);
  } else if constexpr (std::is_same_v<T, bool>) {
    if (!source.is_bool()) throw_wrong_shape(field, "true or false");
    target = source.get_bool();
  } else if constexpr (std::is_integral_v<T>) {
    boost::system::error_code error;
    target = source.to_number<T>(error);
    if (error || source.is_double()) throw_wrong_shape(field, "a whole number in range");
  } else if constexpr (std::is_same_v<T, Time>) {
    std::int64_t microseconds = 0;
    read_json(source, microseconds, field);
    target = Time(Time::duration(microseconds));
  } else if constexpr (std::is_same_v<T, std::string>) {
    if (!source.is_string()) throw_wrong_shape(field, "a string");
    target = source.get_string();
  } else if constexpr (std::is_enum_v<T>) {
    if (!source.is_string() || !boost::describe::enum_from_string(source.get_string().c_str(), target)) {
      throw_wrong_shape(field, names_of<T>());
    }
  } else if constexpr (Vector<T>) {
    // An item may be two bytes of text and hundreds in memory.
    if (!source.is_array() || source.get_array().size() > 16'384)
      throw_wrong_shape(field, "an array of reasonable length");
    target.clear();
    for (const auto& item : source.get_array()) read_json(item, target.emplace_back(), field);
  } else {
    if (!source.is_object()) throw_wrong_shape(field, "an object");
    if constexpr (StringMap<T>) {
      for (const auto& item : source.get_object()) read_json(item.value(), target[item.key()], field);
    } else {
      boost::mp11::mp_for_each<Members<T>>([&](auto member) {
        const json::value* item = source.get_object().if_contains(member.name);
        if (item && !item->is_null()) read_json(*item, target.*member.pointer, member.name);
      });
    }
  }
}

json::value parse_json(std::string_view text);

template <class T>
T from_json(const json::value& source) {
  T target{};
  read_json(source, target, "");
  return target;
}

// For where a mistyped key would silently drop a restriction.
template <class T>
T from_json_strictly(const json::value& source, std::string_view field) {
  T target{};
  read_json(source, target, field);
  for (const auto& item : source.get_object()) {
    bool known = false;
    boost::mp11::mp_for_each<Members<T>>([&](auto member) { known = known || item.key() == member.name; });
    if (known) continue;
    throw Error(ErrorKind::wrong_shape, "`{}` has a key {} that means nothing there", field,
                quote(item.key()));
  }
  return target;
}

template <class T>
T decode(std::string_view text) {
  return from_json<T>(parse_json(text));
}

template <class T>
std::string encode(const T& value) {
  return json::serialize(to_json(value));
}

}  // namespace sys
}  // namespace paddock
