"""Reading a page in the browser."""

from selenium.common import StaleElementReferenceException
from selenium.webdriver.common.by import By
from selenium.webdriver.support.ui import WebDriverWait


def wait(browser, condition):
    return WebDriverWait(browser, 60, 0.2, [StaleElementReferenceException]).until(lambda _: condition())


def texts(browser, selector):
    return [element.text for element in browser.find_elements(By.CSS_SELECTOR, selector)]
