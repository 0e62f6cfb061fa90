import re
import sys

from serve_app.text.diff.comparison import compare_texts


def test_no_global_cache_retains_contract_text():
    text = "第一条 北京星辰有限公司（简称“星辰”）与明月商行（简称“明月”）签约。运费归{}。"
    (difference,) = compare_texts(text.format("星辰"), text.format("明月")).differences
    assert difference.is_certain
    modules = [
        module for name, module in sys.modules.items() if name.startswith("serve_app.text.diff")
    ]
    assert not [
        name
        for module in modules
        for name, value in vars(module).items()
        if hasattr(value, "cache_info")
    ]
    assert "星辰" not in str(list(re._cache))
