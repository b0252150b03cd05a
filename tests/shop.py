"""An invented shop whose entities have types, names and descriptions."""

import random

from support import delimited

HOBBIES = {
    "camping": "outdoor gear for sleeping in a tent in the woods",
    "baking": "kitchen tool for making cakes and bread in the oven",
    "music": "instrument or accessory for playing songs in a band",
    "garden": "tool for growing flowers and vegetables in the soil",
}
PRODUCTS = [f"{hobby}/{n}" for hobby in HOBBIES for n in range(10)]
CUSTOMERS = [f"{hobby}_fan/{n}" for hobby in HOBBIES for n in range(30)]
MISTAKE = ("camping_fan/0", "bought", "dept/music")


def hobby_of(label):
    return label.partition("/")[0].removesuffix("_fan")


def triples():
    draw = random.Random(0)
    found = [(product, "in_department", f"dept/{hobby_of(product)}") for product in PRODUCTS]
    for customer in CUSTOMERS:
        own = [product for product in PRODUCTS if hobby_of(product) == hobby_of(customer)]
        found += [(customer, "bought", product) for product in draw.sample(own, 6)]
    return [*found, ("camping_fan/1", "bought", "mystery"), MISTAKE]


def entities():
    """Rows of id, type, name and description. "mystery" has none, and the last two no triple."""
    rows = [(f"dept/{hobby}", "department", hobby.title(), "") for hobby in HOBBIES]
    for product in PRODUCTS:
        types = "product|bulky" if product.endswith("/0") else "product"
        text = f"{HOBBIES[hobby_of(product)]}, model {product[-1]}"
        rows.append((product, types, f"Item {product.replace('/', ' ')}", text))
    for number, customer in enumerate(CUSTOMERS):
        rows.append((customer, "customer", "Sam" if number < 2 else f"Shopper {number}", ""))
    rows.append(("unsold", "product", "Whisk", "kitchen whisk for making cakes"))
    rows.append(("browser", "customer", "Window Shopper", ""))
    return rows


def write_entities(file, rows=None, header=("id", "type", "name", "description")):
    file.write_text(delimited([header, *(entities() if rows is None else rows)]), encoding="utf-8")
    return file
