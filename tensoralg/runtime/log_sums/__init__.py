"""Log-sum-exp contractions as ordinary products of exponentials.

``paths`` cuts a contraction into pairs. ``pairs`` describes one, and says which of its entries a
product gets right. ``host`` and ``gpu`` run it, and sum the other entries term by term.
"""
