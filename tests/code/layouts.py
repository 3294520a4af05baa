"""Ways to lay out a project. In each, the first file's `value` is 7, or gives 7 when called."""

LAYOUTS = {
    "a neighbour": {"tools.py": "import helpers; value = helpers.X", "helpers.py": "X = 7"},
    "inside a function": {"tools.py": "def value():\n    from helpers import X\n    return X", "helpers.py": "X = 7"},
    "a package": {
        "t.py": "import a.b as c; value = c.X",
        "a/__init__.py": "",
        "a/b.py": "from .c import X",
        "a/c.py": "X = 7",
    },
    "a plain folder": {"tools.py": "from shop import prices; value = prices.X", "shop/prices.py": "X = 7"},
    "beside the manifest": {"deep/tools.py": "from helpers import X as value", "helpers.py": "X = 7"},
    "above the target": {"a/b/tools.py": "from ..c import X as value", "a/c.py": "X = 7"},
    "a src layout": {
        "src/app/tools.py": "from app.b import X as value",
        "src/app/__init__.py": "",
        "src/app/b.py": "X = 7",
    },
    "a neighbour in a package": {
        "app/tools.py": "from b import X as value",
        "app/__init__.py": "",
        "app/b.py": "X = 7",
    },
    "a cycle": {"a.py": "X = 7\nimport b\nvalue = b.Y", "b.py": "import a\nY = a.X"},
    "a folder named like an installed package": {"yaml/tools.py": "import yaml; value = yaml.safe_load('7')"},
    "a file named like what it wraps": {"apis/yaml.py": "import yaml; value = yaml.safe_load('7')"},
    "a package's module named like an installed one": {
        "app/tools.py": "import json; value = json.loads('7')",
        "app/__init__.py": "",
        "app/json.py": "",
    },
    "dataclasses and models with postponed annotations": {
        "tools.py": """
            from __future__ import annotations
            import dataclasses, pydantic
            @dataclasses.dataclass
            class Item:
                n: int
            class Order(pydantic.BaseModel):
                item: Item
            value = Order(item={"n": "7"}).item.n
        """
    },
    "a relative import beside the manifest": {"tools.py": "from .helpers import X as value", "helpers.py": "X = 7"},
    "a file that shadows an installed module": {"tools.py": "from email import X as value", "email.py": "X = 7"},
    "a folder named like its file": {"shop/shop.py": "from prices import X as value", "shop/prices.py": "X = 7"},
    "one file under two names": {
        "shop/tools.py": "import db, shop.db; from . import db as third; value = 7 * (db is shop.db is third)",
        "shop/db.py": "",
    },
    "a package under two names": {
        "shop/app/tools.py": "import app.db, shop.app.db; value = 7 * (app.db is shop.app.db)",
        "shop/app/__init__.py": "",
        "shop/app/db.py": "",
    },
    "another encoding": {"tools.py": b"# coding: latin-1\nvalue = 7 * (len('\xe9') == 1)"},
}
