#include "report.h"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cwchar>
#include <nlohmann/json.hpp>

#include "rle.h"

namespace {

using yolo_deploy::Detection;
using Row = std::vector<std::string>;

constexpr float kVisibleKeypointScore = 0.5f;  // The table counts keypoints that score this much.

std::string fixed(double value, int decimals) {
    char text[64];
    std::snprintf(text, sizeof text, "%.*f", decimals, value);
    return text;
}

// Formats a number as Python prints round(value, decimals).
std::string rounded(double value, int decimals) {
    const std::string text = fixed(value, decimals);
    return text.substr(0, std::max(text.find_last_not_of('0'), text.find('.') + 1) + 1);
}

std::string json_string(const std::string& text) {
    return nlohmann::json(text).dump(-1, ' ', true, nlohmann::json::error_handler_t::replace);
}

// Returns the text's width in a terminal. A Chinese character takes two columns and an accent none.
std::size_t columns(const std::string& utf8) {
    std::wstring wide(utf8.size(), L'\0');
    std::mbstowcs(wide.data(), utf8.c_str(), wide.size());
    std::size_t sum = 0;
    for (const wchar_t letter : wide) sum += std::abs(wcwidth(letter));
    return sum;
}

// Adds an item to a JSON list that has no brackets yet.
void append(std::string& items, const std::string& item) {
    items += (items.empty() ? "" : ", ") + item;
}

// Returns a JSON list of coordinates, and then of the score or the angle that may follow them.
std::string json_numbers(std::initializer_list<float> coordinates, std::optional<float> last = {}) {
    std::string items;
    for (const float coordinate : coordinates) append(items, rounded(coordinate, 2));
    if (last) append(items, rounded(*last, 5));
    return "[" + items + "]";
}

std::string json_class(float confidence, int class_id, const std::vector<std::string>& labels) {
    return "\"confidence\": " + rounded(confidence, 5) +
           ", \"class_id\": " + std::to_string(class_id) +
           ", \"label\": " + json_string(labels.at(class_id));
}

std::string json_origin(const std::string& source, int width, int height) {
    return "\"source\": " + json_string(source) +
           ", \"frame\": 0, \"width\": " + std::to_string(width) +
           ", \"height\": " + std::to_string(height);
}

// Returns the keys for what a detection has beside its box, each after a comma.
std::string json_extras(const Detection& object, int width, int height) {
    std::string text, points;
    if (!object.mask.pixels.empty())
        text += ", \"mask\": {\"size\": [" + std::to_string(height) + ", " + std::to_string(width) +
                "], \"counts\": " + json_string(coco_rle(object.mask, width, height)) + "}";
    for (const auto& [x, y, score] : object.keypoints) append(points, json_numbers({x, y}, score));
    if (!points.empty()) text += ", \"keypoints\": [" + points + "]";
    if (const auto& box = object.oriented)
        text += ", \"xywhr\": " +
                json_numbers({box->x, box->y, box->width, box->height}, box->angle);
    return text;
}

std::string title(const std::string& source, int width, int height) {
    return printable(source) + " (" + std::to_string(width) + "x" + std::to_string(height) + ")";
}

// Returns a box's position, and a summary of its mask or keypoints, with each column's title.
std::vector<std::pair<std::string, double>> geometry(const Detection& object) {
    std::vector<std::pair<std::string, double>> cells{{"left", object.left},
                                                      {"top", object.top},
                                                      {"right", object.right},
                                                      {"bottom", object.bottom}};
    if (const auto& box = object.oriented)  // Adding zero turns -0 into 0.
        cells = {{"x", box->x},
                 {"y", box->y},
                 {"width", box->width},
                 {"height", box->height},
                 {"degrees", std::nearbyint(box->angle * 180 / M_PI) + 0.0}};
    if (const auto& pixels = object.mask.pixels; !pixels.empty())
        cells.emplace_back("mask area", std::count(pixels.begin(), pixels.end(), 1));
    const auto is_visible = [](auto& point) { return point.confidence >= kVisibleKeypointScore; };
    if (const auto& points = object.keypoints; !points.empty())
        cells.emplace_back("keypoints", std::count_if(points.begin(), points.end(), is_visible));
    return cells;
}

// Aligns the first column to the left and the others to the right. Each row starts a new line.
std::string table(const std::vector<Row>& rows) {
    std::vector<std::size_t> widths(rows.front().size());
    for (const Row& row : rows)
        for (std::size_t i = 0; i < row.size(); ++i)
            widths.at(i) = std::max(widths.at(i), columns(row[i]));
    std::string text;
    for (const Row& row : rows) {
        text += '\n';
        for (std::size_t i = 0; i < row.size(); ++i) {
            const std::string space(widths[i] - columns(row[i]), ' ');
            text += "  " + (i == 0 ? row[i] + space : space + row[i]);
        }
    }
    return text;
}

}  // namespace

std::string printable(const std::string& text) {
    std::string safe;
    for (std::size_t at = 0; at < text.size(); ++at) {
        const bool is_c1 = text[at] == '\xC2' && (text[at + 1] & 0xE0) == 0x80;
        const auto code = static_cast<unsigned char>(text[at += is_c1]);
        if (is_c1 || code == 0x7F || (code < 0x20 && code != '\n')) {
            char escape[8];
            std::snprintf(escape, sizeof escape, "\\x%02x", code);
            safe += code == '\t' ? "\\t" : code == '\r' ? "\\r" : escape;
        } else {
            safe += text[at];
        }
    }
    return safe;
}

std::string format_json(const ImageResult& result, const std::vector<std::string>& labels) {
    std::string boxes;
    for (const Detection& box : result.found)
        append(boxes, "{\"xyxy\": " + json_numbers({box.left, box.top, box.right, box.bottom}) +
                          ", " + json_class(box.confidence, box.class_id, labels) +
                          json_extras(box, result.width, result.height) + "}");
    return "{" + json_origin(result.source, result.width, result.height) +
           (result.truncated ? ", \"truncated\": true" : "") + ", \"detections\": [" + boxes + "]}";
}

std::string format_table(const ImageResult& result, const std::vector<std::string>& labels) {
    const std::size_t count = result.found.size();
    std::string text = title(result.source, result.width, result.height) + ": ";
    text += (count ? std::to_string(count) : "no") + (count == 1 ? " object" : " objects");
    if (result.truncated) text += ", which is the limit";
    if (count == 0) return text;

    std::vector<Row> rows{{"label", "confidence"}};
    for (const auto& cell : geometry(result.found.front())) rows[0].push_back(cell.first);
    for (const Detection& box : result.found) {
        rows.push_back({printable(labels.at(box.class_id)), fixed(box.confidence, 3)});
        for (const auto& cell : geometry(box)) rows.back().push_back(fixed(cell.second, 0));
    }
    return text + table(rows);
}

std::string format_json(const ImageClasses& image, const std::vector<std::string>& labels) {
    std::string classes;
    for (const int id : image.result.top(image.top))
        append(classes, "{" + json_class(image.result.probabilities[id], id, labels) + "}");
    return "{" + json_origin(image.source, image.width, image.height) + ", \"classes\": [" +
           classes + "]}";
}

std::string format_table(const ImageClasses& image, const std::vector<std::string>& labels) {
    std::vector<Row> rows{{"label", "confidence"}};
    for (const int id : image.result.top(image.top))
        rows.push_back({printable(labels.at(id)), fixed(image.result.probabilities[id], 3)});
    return title(image.source, image.width, image.height) + table(rows);
}
