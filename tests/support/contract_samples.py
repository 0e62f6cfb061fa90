"""A short contract, and a revision with a numeric change, a rewording and an added clause."""

PAYMENT_CLAUSE = (
    "The Buyer shall pay each invoice within 30 days, with interest of 10% on late payments."
)
CONTRACT = f"""Supply Agreement

1. Payment. {PAYMENT_CLAUSE}

2. Delivery. The Supplier shall send the goods to the warehouse in a prompt manner.

3. Liability. The Supplier shall not be liable for indirect or consequential damages.

4. Governing Law. This Agreement shall be governed by the laws of the State of Ohio.

5. Termination. Either party may terminate this Agreement upon 60 days' written notice.
"""
REVISED_CONTRACT = (
    CONTRACT.replace("10%", "5%").replace("prompt manner", "timely fashion")
    + "\n6. Audit. The Buyer may inspect the factory and its books once a year.\n"
)
