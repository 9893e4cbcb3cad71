//! The calls about named tokens.

use fissile_model::api::TOKENS;
use fissile_model::token::Token;
use reqwest::Method;

use super::{Client, Error, PATIENCE};

impl Client {
    pub async fn create_token(&self, token: &Token) -> Result<Token, Error> {
        self.fetch(self.request(Method::POST, TOKENS, &[]).json(token)).await
    }

    pub async fn tokens(&self) -> Result<Vec<Token>, Error> {
        self.fetch(self.request(Method::GET, TOKENS, &[])).await
    }

    pub async fn revoke_token(&self, name: &str) -> Result<(), Error> {
        self.send(self.request(Method::DELETE, TOKENS, &[name]).timeout(PATIENCE)).await.map(drop)
    }
}
