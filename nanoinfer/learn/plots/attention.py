"""Attention maps: the weight that each token gives to each earlier token."""

from collections.abc import Mapping, Sequence

import numpy as np
from torch import Tensor

from nanoinfer.learn.plots.style import PALE, SHADES, Picture, new_figure, set_title, token_label


def attention_map(tokens: Sequence[str], heads: Mapping[str, Tensor]) -> Picture:
    """Draw each head's weights, [tokens, tokens], under its title. Weights of 0 are grey."""
    figure, panels = new_figure(3.7, width=9, columns=len(heads), sharey=True)
    labels = [token_label(token) for token in tokens]
    for axes, (title, weights) in zip(panels, heads.items(), strict=True):
        values = weights.detach().cpu().numpy()
        in_the_future = np.triu(values == 0, 1)
        shown = np.where(in_the_future, np.nan, values)
        image = axes.imshow(shown, cmap=SHADES.with_extremes(bad=PALE), vmin=0, vmax=1)
        axes.set_xticks(range(len(labels)), labels, rotation=90, parse_math=False)
        axes.set_yticks(range(len(labels)), labels, parse_math=False)
        axes.set_xlabel("key: the token attended to")
        set_title(axes, title)
    panels[0].set_ylabel("query: the token that attends")
    figure.colorbar(image, ax=panels, label="weight", shrink=0.7, pad=0.02)
    return figure
