import unittest

from orders import page
from payments import refund


class Shop(unittest.TestCase):
    def test_a_page_holds_no_more_orders_than_there_are(self) -> None:
        self.assertLessEqual(len(page([(1, 500)], 1)), 1)

    def test_a_refund_is_added_to_the_earlier_ones(self) -> None:
        self.assertEqual(refund(1000, 200, 300), 500)
